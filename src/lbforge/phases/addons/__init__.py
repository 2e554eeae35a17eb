"""The Kubernetes objects that lbforge keeps in the cluster."""
