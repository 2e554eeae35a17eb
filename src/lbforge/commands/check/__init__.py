"""`check`: whether workloads work."""
