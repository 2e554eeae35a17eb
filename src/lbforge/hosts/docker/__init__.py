"""A host's containers and files, through its Docker engine."""
