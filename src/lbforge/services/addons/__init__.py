"""The Kubernetes objects that lbforge installs."""
