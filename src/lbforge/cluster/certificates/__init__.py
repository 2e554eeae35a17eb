"""Certificates from the user's own authority."""
