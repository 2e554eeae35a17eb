"""Changing the keys that stored data and tokens depend on."""
