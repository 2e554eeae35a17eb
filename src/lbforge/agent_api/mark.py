"""A key that tells a cluster's data from that of an etcd member which has started with none.

Such a member has the same cluster id and member id as before, and passes every health check.
"""

from base64 import b64encode

MARK = b64encode(b"/lbforge/formed").decode()
"""As etcd's HTTP gateway takes it."""
