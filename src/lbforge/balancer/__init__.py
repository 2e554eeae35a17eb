"""Load balancer configuration, rendered from plain data."""
