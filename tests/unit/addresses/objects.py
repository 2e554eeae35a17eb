"""Small clusters for the planning of addresses."""

from dataclasses import replace

from lbforge.agent.addresses.plan import Objects, make_plan
from lbforge.agent.addresses.sources import Endpoint, Node, Port, Service, Slice, VipConfigMap
from lbforge.agent.settings.addresses import PlannerSettings, Pool, Span
from lbforge.agent_api.reference import ObjectReference
from lbforge.balancer.layout import Layout

POOLS = (
    Pool("main", (Span("192.0.2.10", "192.0.2.13"), Span("2001:db8::10", "2001:db8::ffff:ffff"))),
    Pool("spare", (Span("192.0.2.50", "192.0.2.50"),), auto_assign=False),
)
SETTINGS = PlannerSettings(
    pools=POOLS,
    classes=("lbforge.io/pool", None),
    vip_configmap="default/vips",
    watch_namespace=None,
    node_selector={},
    reserved={"the API address": Span("192.0.2.200", "192.0.2.200")},
    api_router_id=1,
)
HTTP = Port("http", "TCP", 80)


def node(number, **changes):
    ip = f"198.51.100.{number}"
    return Node(f"w{number}", ip, (ip,), True)._replace(**changes)


def service(name, **changes):
    owner = ObjectReference("Service", "default", name, f"uid-{name}")
    return Service(owner, ports=(HTTP,))._replace(**changes)


def pods(name, *nodes, ready=True, port=8080):
    endpoints = tuple(Endpoint(f"10.42.{n[1:]}.2", n, ready) for n in nodes)
    return Slice(("default", name), (HTTP._replace(number=port),), endpoints)


class Cluster:
    """Each `plan` follows from the one before."""

    def __init__(self, nodes=2, **settings):
        self.settings = replace(SETTINGS, **settings)
        self.nodes = [node(number) for number in range(1, nodes + 1)]
        self.layout = Layout()

    def plan(self, *services, slices=(), entries=None):
        configmap = VipConfigMap(
            ObjectReference("ConfigMap", "default", "vips", "uid"), entries or {}
        )
        objects = Objects(self.nodes, services, slices, configmap)
        self.layout, statuses, notices = make_plan(self.settings, objects, self.layout)
        self.said = [f"{n.about.name} {n.reason}: {n.message}" for n in notices]
        return {each.owner.name: " ".join(addresses) for each, addresses in statuses}

    def group(self, address):
        (found,) = (group for group in self.layout.groups if address in group.addresses)
        return found

    def holders(self):
        return {a: group.nodes[0] for group in self.layout.groups for a in group.addresses}
