"""Checks that the ingress controller can have its address, and each class one writer."""

from pydantic import TypeAdapter

from lbforge.config.check_pools import spans_in
from lbforge.config.parse import values
from lbforge.config.parse.draft import Draft
from lbforge.config.parse.fields import plain_word
from lbforge.config.sections.ingress import TRAEFIK_CLASS, class_name
from lbforge.config.sections.load_balancer import span_of

_BLOCK = "ingress"
_PROVIDER = (_BLOCK, "provider")
_ADDRESS = (_BLOCK, "address")
_POOL = (_BLOCK, "pool")
_POOLS = ("load_balancer", "pools")
_STATUS_FLAGS = "providers.kubernetesingress.ingressendpoint"


def check_ingress(draft: Draft) -> None:
    error = draft.problems.error
    keys = [(*entry, "class_name") for entry in draft.items(("load_balancer", "ingress_status"))]
    classes = [(key, draft.read(key, class_name)) for key in keys]
    provider = draft.read(_PROVIDER, plain_word, "")
    if provider == "traefik":
        classes.insert(0, (_PROVIDER, TRAEFIK_CLASS))
        _check_address(draft)
        for key in draft.names((_BLOCK, "extra_args")):
            if values.flag_name(str(key[-1])).lower().startswith(_STATUS_FLAGS):
                error(key, "lbforge writes the Ingresses' status, and two writers would fight")
    elif provider == "":
        # In RKE, no provider meant nginx.
        for name in ("address", "pool", "node_selector", "tolerations", "extra_args"):
            if draft.raw((_BLOCK, name)):
                error((_BLOCK, name), "has no effect without `provider: traefik`")
    draft.unique("the class", classes)


def _check_address(draft: Draft) -> None:
    error, pools = draft.problems.error, draft.items(_POOLS)
    if not draft.raw(_POOLS):
        error(_PROVIDER, "needs an address from load_balancer.pools, and there is no pool")
    if not pools or draft.problems.is_faulty(_POOL) or draft.problems.is_faulty(_ADDRESS):
        return
    if name := draft.read(_POOL, values.dns_name):
        pools = [pool for pool in pools if draft.read((*pool, "name"), values.dns_name) == name]
        if not pools:
            error(_POOL, f"load_balancer.pools has no pool named {name}")
            return
    address = draft.read(_ADDRESS, values.ipv4_address)
    if not (name or address):
        pools = [pool for pool in pools if draft.read((*pool, "auto_assign"), _is_on, True)]
    spans = [span for pool in pools for _, span in spans_in(draft, pool)]
    if address and not any(span.overlaps(span_of(address)) for span in spans):
        error(_ADDRESS, f"{address} is not in {f'pool {name}' if name else 'load_balancer.pools'}")
    elif name and spans and not any(span.first.version == 4 for span in spans):
        error(_POOL, f"pool {name} has no IPv4 address")
    elif not pools or (spans and not any(span.first.version == 4 for span in spans)):
        error(_PROVIDER, "no pool with auto_assign has an IPv4 address; set ingress.pool")


def _is_on(text: str) -> bool:
    return TypeAdapter(bool).validate_python(text)
