"""The phases of a restore."""
