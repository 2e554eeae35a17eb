"""Logging in to a host, as the user's ssh would."""
