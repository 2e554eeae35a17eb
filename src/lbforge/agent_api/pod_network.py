"""Where the CNI plugins keep what they know of a host's pods."""

NETWORK = "lbforge"
# A reboot ends every pod without a CNI DEL; under /run, their leases end with them.
LEASE_DIR = "/run/lbforge/cni"
CACHE_DIR = "/var/lib/cni"
"""Below it, containerd keeps what it gave the plugins for each pod, and their answer."""
