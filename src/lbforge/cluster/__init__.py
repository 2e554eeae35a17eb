"""Connecting to a cluster, and telling what it is from what it should be."""
