"""A key that tells a cluster's data from that of a member which has started with none.

Such a member has the same cluster id and member id as before, and passes every health check.
"""

from base64 import b64encode

from lbforge.etcd.client import Post, ask

_KEY = b64encode(b"/lbforge/formed").decode()


def put_mark(post: Post) -> None:
    ask(post, "kv/put", key=_KEY)


def has_mark(post: Post) -> bool:
    """In this member's own data, so it needs no quorum."""
    return bool(ask(post, "kv/range", key=_KEY, serializable=True).get("kvs"))
