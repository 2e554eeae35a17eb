"""keepalived, which holds the control-plane endpoint's address on one control-plane host."""

from lbforge.agent_api.membership import MEMBERSHIP_FILE
from lbforge.balancer import haproxy
from lbforge.balancer.keepalived import (
    ADVERTS_TABLE,
    HANDOVER_TABLE,
    host_prefix,
    render_main,
    render_peers,
)
from lbforge.config.model import Role
from lbforge.services.cluster import Cluster, Member
from lbforge.services.component import Component, RolloutStage, StartGroup
from lbforge.services.parts import membership
from lbforge.services.process import FILES, LIVE_FILES, File, Probe, Process, script_file

NAME = "lbforge-keepalived"
HEALTH_PORT = 6448
_PEERS = "peers.conf"
_VRRP_GROUP = "224.0.0.18"
# For a plan that is shown before DNS has been asked. It is from a range for documentation.
_UNRESOLVED = "192.0.2.0"


def virtual_address(cluster: Cluster, member: Member) -> tuple[str, int] | None:
    """The address and port that this host takes turns to serve."""
    endpoint = cluster.endpoint
    if endpoint and endpoint.provider == "vrrp" and member in cluster.control_planes:
        return endpoint.address or _UNRESOLVED, endpoint.port
    return None


def process(cluster: Cluster, member: Member) -> Process | None:
    endpoint, wanted = cluster.endpoint, cluster.config.control_plane_endpoint
    virtual = virtual_address(cluster, member)
    if not (endpoint and wanted and virtual):
        return None
    (address, port), vrrp = virtual, wanted.vrrp
    ips = {server.name: server.ip for server in cluster.control_planes}
    servers = [ips[name] for name in endpoint.seniority]
    peers = render_peers(member.ip, cluster.former_servers, servers, multicast=vrrp.multicast)
    router_id = endpoint.router_id or 1  # `up` settles it before it starts anything.
    main = render_main(address, router_id, vrrp.advert_interval)
    environment = {
        "ADDRESS": host_prefix(address),
        "PORT": port,
        "INTERFACE": vrrp.interface or "",
        "NODE_IP": member.ip,
        "CHECK_PORT": haproxy.HEALTH_PORT,
        "CHECK_PATH": haproxy.serving_path(address, port),
        "HEALTH_PORT": HEALTH_PORT,
        "HANDOVER_TABLE": HANDOVER_TABLE,
        "ADVERTS_TABLE": ADVERTS_TABLE,
        "ADVERTS_TO": _VRRP_GROUP if vrrp.multicast else member.ip,
        "ROUTER_ID": router_id,
        "PEERS": f"{LIVE_FILES}/{_PEERS}",
        "NODES": membership.NODES_FILE,
        "STANDING": f"{membership.LIVE}/{MEMBERSHIP_FILE}",
    }
    return Process(
        name=NAME,
        image=cluster.images["balancer"],
        version="",
        command=(f"{FILES}/run-keepalived",),
        probe=Probe(HEALTH_PORT, "/healthz"),
        ports=(HEALTH_PORT,),
        setting="control_plane_endpoint",
        files={"keepalived.conf": File(main), "run-keepalived": script_file("keepalived.sh")},
        live_files={_PEERS: File(peers)},
        environment=tuple(f"{name}={value}" for name, value in environment.items()),
        binds=tuple(f"{bind}:ro" for bind in membership.binds(cluster)),
        capabilities=("NET_ADMIN", "NET_RAW"),
        stop_seconds=15,
    )


COMPONENT = Component(
    name=NAME,
    aliases=("keepalived",),
    role=Role.CONTROLPLANE,
    process=process,
    start=StartGroup.AFTER_API,
    rollout=RolloutStage.KEEPALIVED,
    holds_addresses=True,
)
