"""What should be: from the cluster file, the state and the command line."""
