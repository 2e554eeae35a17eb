"""Bringing each host's processes to its plan."""
