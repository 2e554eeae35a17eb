"""One block of the cluster file in each module."""
