"""Where lbforge mounts things inside its containers."""

FILES = "/etc/lbforge"
"""A process's own files."""
LIVE_FILES = "/etc/lbforge-live"
ETCD_DATA = "/var/lib/etcd"
