"""The flags, variables and mounts that lbforge relies on. Start at `table.py`."""
