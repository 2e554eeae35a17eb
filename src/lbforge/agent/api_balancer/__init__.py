"""The HAProxy on this node that stands in front of the API servers."""
