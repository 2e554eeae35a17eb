"""One module per component: its process, files and health check, as data."""
