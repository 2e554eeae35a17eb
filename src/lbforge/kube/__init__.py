"""Access to the Kubernetes API. What the agent uses of it needs only the standard library."""
