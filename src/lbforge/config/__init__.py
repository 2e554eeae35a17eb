"""The typed cluster file and the release table."""
