"""Reaching the management cluster that holds the Service in front of the API servers."""
