"""Ending the access of revoked users and removed hosts."""
