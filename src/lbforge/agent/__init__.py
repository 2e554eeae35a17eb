"""The controllers and one-off tasks that run on the hosts."""
