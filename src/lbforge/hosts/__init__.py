"""SSH, the Docker API, files and facts of hosts."""
