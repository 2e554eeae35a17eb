"""Hosts that join, leave or change their roles.

`etcd.py` evicts the dead from etcd and adds the new. The rollout and the new hosts follow, and
`departures.py` then takes out what is no longer needed.
"""
