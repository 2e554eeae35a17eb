"""`lbforge-vips`, which announces and forwards the load-balanced addresses as the agent says."""

from lbforge.balancer.forwarding import RULES_TABLE
from lbforge.config.model import Role
from lbforge.config.paths import RUNTIME
from lbforge.services.cluster import Cluster, Member
from lbforge.services.component import Component, RolloutStage, StartGroup
from lbforge.services.process import FILES, Probe, Process, script_file

NAME = "lbforge-vips"
HEALTH_PORT = 6449
SHARED = f"{RUNTIME}/vips"
SHARED_BIND = f"{SHARED}:{SHARED}"
_WORKERS = {"node-role.kubernetes.io/worker": "true"}


def process(cluster: Cluster, member: Member) -> Process | None:
    """On every node, so that a label is all it takes to make one announce."""
    if not cluster.config.load_balancer.has_addresses:
        return None
    environment = {"SHARED": SHARED, "HEALTH_PORT": HEALTH_PORT, "RULES_TABLE": RULES_TABLE}
    return Process(
        name=NAME,
        image=cluster.images["balancer"],
        version="",
        command=(f"{FILES}/run-vips",),
        probe=Probe(HEALTH_PORT, "/healthz"),
        ports=(HEALTH_PORT,),
        setting="load_balancer",
        files={"run-vips": script_file("vips.sh")},
        environment=tuple(f"{name}={value}" for name, value in environment.items()),
        binds=(SHARED_BIND,),
        # The last three are for HAProxy's workers, which run as nobody.
        capabilities=("NET_ADMIN", "NET_RAW", "KILL", "SETGID", "SETUID"),
    )


def agent_settings(cluster: Cluster, member: Member) -> dict[str, object] | None:
    """Only candidates for the lead know the pools, so a new pool restarts no worker's agent."""
    wanted = cluster.config.load_balancer
    if not wanted.has_addresses:
        return None
    return {
        "interface": wanted.interface,
        "advert_interval": wanted.advert_interval,
        "planner": _planner_settings(cluster) if Role.CONTROLPLANE in member.node.role else None,
    }


def _planner_settings(cluster: Cluster) -> dict[str, object]:
    wanted = cluster.config.load_balancer
    pods, services = cluster.config.pod_ranges, cluster.config.service_ranges
    ranges = {
        "the pod range": pods.ipv4,
        "the Service range": services.ipv4,
        "the IPv6 pod range": pods.ipv6,
        "the IPv6 Service range": services.ipv6,
    }
    reserved = {what: [str(net[0]), str(net[-1])] for what, net in ranges.items() if net}
    if cluster.endpoint and cluster.endpoint.address:
        reserved["the API address"] = [cluster.endpoint.address] * 2
    return {
        "pools": [
            {
                "name": pool.name,
                "spans": [[str(each.first), str(each.last)] for each in pool.addresses],
                "auto_assign": pool.auto_assign,
            }
            for pool in wanted.pools
        ],
        "classes": [wanted.class_name, *([None] if wanted.serve_classless else [])],
        "vip_configmap": wanted.vip_configmap,
        "watch_namespace": wanted.watch_namespace,
        "node_selector": wanted.node_selector or _WORKERS,
        "reserved": reserved,
        "api_router_id": cluster.endpoint.router_id if cluster.endpoint else None,
    }


COMPONENT = Component(
    name=NAME,
    aliases=("vips",),
    process=process,
    start=StartGroup.AFTER_API,
    rollout=RolloutStage.VIPS,
    holds_addresses=True,
)
