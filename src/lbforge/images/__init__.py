"""Builds the container images that a cluster runs, and delivers them to its hosts."""
