"""Writing the status of Ingresses."""
