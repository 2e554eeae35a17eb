"""What the commands do to a cluster, each as a short list of phases."""
