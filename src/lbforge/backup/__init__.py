"""Snapshot archives and the places that hold them. Also runs in the agent's image."""
