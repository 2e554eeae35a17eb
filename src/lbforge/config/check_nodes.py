"""Checks across the nodes: names, addresses and roles."""

from ipaddress import IPv6Address

from pydantic import TypeAdapter, ValidationError

from lbforge.config.model import Role, Roles
from lbforge.config.parse import values
from lbforge.config.parse.documents import Key
from lbforge.config.parse.draft import Draft
from lbforge.config.parse.fields import plain_word
from lbforge.config.sections import external_etcd

_ROLES: TypeAdapter[tuple[Role, ...]] = TypeAdapter(Roles)
# The name becomes the value of the label kubernetes.io/hostname.
_LONGEST_NAME = 63


def check_nodes(draft: Draft) -> None:
    nodes = draft.items(("nodes",))
    addresses = [_own_or_address(draft, node, "address") for node in nodes]
    draft.unique("the address", addresses)
    # Read after each check, so that one repeated address is one error and not three.
    internal = internal_addresses(draft)
    draft.unique("the internal address", internal)
    for key, address in internal:
        if address and isinstance(values.as_ip(address), IPv6Address):
            draft.problems.error(key, "nodes talk over IPv4; set an IPv4 internal_address")
    _check_names(draft, [_own_or_address(draft, node, "hostname_override") for node in nodes])
    for node in nodes:
        labels = draft.names((*node, "labels"))
        draft.unique("the label", [(key, str(key[-1]).strip()) for key in labels])
        taints = draft.items((*node, "taints"))
        draft.unique("the taint", [(taint, _taint_identity(draft, taint)) for taint in taints])


def internal_addresses(draft: Draft) -> list[tuple[Key, str | None]]:
    return [_own_or_address(draft, node, "internal_address") for node in draft.items(("nodes",))]


def _own_or_address(draft: Draft, node: Key, name: str) -> tuple[Key, str | None]:
    key = (*node, name)
    if draft.raw(key) is None and not draft.problems.is_faulty(key):
        key = (*node, "address")
    return key, draft.read(key, values.dns_name if key[-1] == "hostname_override" else values.host)


def _check_names(draft: Draft, names: list[tuple[Key, str | None]]) -> None:
    draft.unique("the node name", names)
    for key, name in names:
        if name and not (values.is_dns_name(name) and len(name) <= _LONGEST_NAME):
            rule = f"at most {_LONGEST_NAME} letters, digits, '-' and '.'"
            draft.problems.error(key, f"cannot name a Node; set hostname_override to {rule}")


def _taint_identity(draft: Draft, taint: Key) -> str | None:
    key = draft.read((*taint, "key"), values.label_key)
    effect = draft.read((*taint, "effect"), plain_word)
    return f"{key}:{effect}" if key and effect else None


def check_roles(draft: Draft) -> None:
    nodes = draft.items(("nodes",))
    try:
        roles = [
            role for node in nodes for role in _ROLES.validate_python(draft.raw((*node, "role")))
        ]
    except ValidationError:
        return  # A mistyped role may be the missing one, and it has its own error.
    if not nodes:
        return
    external = draft.raw(external_etcd.URLS) is not None
    if external and Role.ETCD in roles:
        draft.problems.error(external_etcd.URLS, "cannot go with nodes that have the role etcd")
    for required in (Role.CONTROLPLANE,) if external else (Role.ETCD, Role.CONTROLPLANE):
        if required not in roles:
            draft.problems.error(("nodes",), f"none has the role {required}; give it to 1 or 3")
    if Role.WORKER not in roles:
        draft.problems.warn(("nodes",), "none has the role worker, so ordinary pods cannot run")
    if (members := roles.count(Role.ETCD)) % 2 == 0 and not external:
        draft.problems.warn(
            ("nodes",),
            f"{members} etcd members survive no more failures than {members - 1}; use an odd count",
        )
