"""Trying the data path with real pods, for `check` and for rollouts."""
