"""Snapshot archives and the places that hold them. Also runs on hosts: standard library only."""
