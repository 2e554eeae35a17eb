"""Access to the Kubernetes API, on the standard library alone."""
