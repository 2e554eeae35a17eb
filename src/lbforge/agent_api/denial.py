"""How an API server tells a host that it is no longer part of the cluster."""

# Every request of such a host is answered with 403, and a message that contains this.
REMOVED = "this host was removed from the cluster"
