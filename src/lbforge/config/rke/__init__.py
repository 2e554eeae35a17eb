"""Converting an RKE cluster file. Start at `convert.py`."""
