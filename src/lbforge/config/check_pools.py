"""Checks that the pools' addresses are free, as far as the file can tell."""

from lbforge.config.check_ranges import cluster_ranges
from lbforge.config.parse import values
from lbforge.config.parse.documents import Key
from lbforge.config.parse.draft import Draft
from lbforge.config.sections.load_balancer import Span, span_of

_BLOCK = "load_balancer"
_POOLS = (_BLOCK, "pools")
_CONFIGMAP = (_BLOCK, "vip_configmap")
_NAMESPACE = (_BLOCK, "watch_namespace")
_PROXY_MODE = ("services", "kubeproxy", "extra_args", "proxy-mode")


def check_pools(draft: Draft) -> None:
    pools, error = draft.items(_POOLS), draft.problems.error
    names = [(*pool, "name") for pool in pools]
    draft.unique("the pool name", [(key, draft.read(key, values.dns_name)) for key in names])
    if draft.raw(_NAMESPACE) and not draft.raw(_CONFIGMAP):
        error(_NAMESPACE, "has no effect without vip_configmap")
    if (pools or draft.raw(_CONFIGMAP)) and draft.read(_PROXY_MODE, str.strip) == "ipvs":
        error(
            _PROXY_MODE,
            "in this mode every node answers for a Service's address, and kube-proxy deletes "
            "others' IPVS entries; with load_balancer, use iptables or nftables",
        )
    if pools:
        _check_overlaps(draft, [entry for pool in pools for entry in spans_in(draft, pool)])


def _check_overlaps(draft: Draft, entries: list[tuple[Key, Span]]) -> None:
    """One sweep in the order of addresses, so that long lists stay quick."""
    claims: list[tuple[Span, Key | None, str]] = [(s, None, what) for s, what in _in_use(draft)]
    claims += [(s, key, f"the pool at {draft.problems.source.locate(key)}") for key, s in entries]
    claims.sort(key=lambda claim: (claim[0].first.version, int(claim[0].first)))
    reaching: list[tuple[Span, Key | None, str]] = []
    for span, key, what in claims:
        reaching = [claim for claim in reaching if claim[0].overlaps(span)][-8:]
        for _, other_key, other in reaching:
            if key and not draft.problems.is_faulty(key):
                draft.problems.error(key, f"overlaps {other}")
            elif other_key and not key and not draft.problems.is_faulty(other_key):
                draft.problems.error(other_key, f"overlaps {what}")
        reaching.append((span, key, what))


def spans_in(draft: Draft, pool: Key) -> list[tuple[Key, Span]]:
    key = (*pool, "addresses")
    if isinstance(text := draft.raw(key), str):
        parts = enumerate(text.split(","))
        return [(key, span_of(p)) for i, p in parts if not draft.problems.is_faulty((*key, i))]
    return [(item, span) for item in draft.items(key) if (span := draft.read(item, span_of))]


def _in_use(draft: Draft) -> list[tuple[Span, str]]:
    used = [(Span(network[0], network[-1]), what) for what, network in cluster_ranges(draft)]
    hosts: dict[Key, str] = {
        ("control_plane_endpoint", "host"): "the API address",
        ("bastion_host", "address"): "the bastion's address",
    }
    for node in draft.items(("nodes",)):
        hosts |= {(*node, key): "a node's address" for key in ("address", "internal_address")}
    for key, what in hosts.items():
        if ip := values.as_ip(draft.read(key, values.host) or ""):
            used.append((Span(ip, ip), f"{what} {ip} ({draft.problems.source.locate(key)})"))
    return used
