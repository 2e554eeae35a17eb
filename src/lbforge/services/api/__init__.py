"""The API server's configuration files."""
