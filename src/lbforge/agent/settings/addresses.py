"""The `addresses` part of the agent's configuration file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lbforge.agent.settings.keys import require_keys
from lbforge.balancer.layout import parsed, version_of

DIRECTORY = Path("/run/lbforge/vips")


class Span(NamedTuple):
    first: str
    last: str

    def covers(self, address: str) -> bool:
        first, found, last = (int(parsed(each)) for each in (self.first, address, self.last))
        return version_of(address) == version_of(self.first) and first <= found <= last


class Pool(NamedTuple):
    name: str
    spans: tuple[Span, ...]
    auto_assign: bool = True

    def covers(self, address: str) -> bool:
        return any(span.covers(address) for span in self.spans)


@dataclass(frozen=True)
class PlannerSettings:
    pools: tuple[Pool, ...]
    classes: tuple[str | None, ...]
    vip_configmap: str | None
    watch_namespace: str | None
    node_selector: dict[str, str]
    reserved: dict[str, Span]
    """By what to call it in an Event."""
    api_router_id: int | None


@dataclass(frozen=True)
class AddressSettings:
    interface: str | None
    advert_interval: float
    planner: PlannerSettings | None  # On a host that stands for election.


def address_settings(raw: dict[str, Any]) -> AddressSettings:
    require_keys(raw, "interface advert_interval planner")
    planner = _planner(raw["planner"]) if raw["planner"] else None
    return AddressSettings(raw["interface"], float(raw["advert_interval"]), planner)


def _planner(raw: dict[str, Any]) -> PlannerSettings:
    require_keys(
        raw, "pools classes vip_configmap watch_namespace node_selector reserved api_router_id"
    )
    for pool in raw["pools"]:
        require_keys(pool, "name spans auto_assign")
    return PlannerSettings(
        pools=tuple(
            Pool(pool["name"], tuple(Span(*span) for span in pool["spans"]), pool["auto_assign"])
            for pool in raw["pools"]
        ),
        classes=tuple(raw["classes"]),
        vip_configmap=raw["vip_configmap"],
        watch_namespace=raw["watch_namespace"],
        node_selector=raw["node_selector"],
        reserved={what: Span(*span) for what, span in raw["reserved"].items()},
        api_router_id=raw["api_router_id"],
    )
