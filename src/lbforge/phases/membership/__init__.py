"""Hosts that join, leave or change their roles. Start at `survey.py`."""
