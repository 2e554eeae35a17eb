"""Recurring snapshots, and where snapshots are kept."""
