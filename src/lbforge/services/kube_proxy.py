"""kube-proxy."""

from lbforge.pki.certificates import Subject
from lbforge.services.cluster import Cluster, Member
from lbforge.services.component import Component, RolloutStage, StartGroup
from lbforge.services.credentials import local_kubeconfig
from lbforge.services.process import FILES, Probe, Process, command_line

NAME = "kube-proxy"
HEALTH_PORT = 10256
METRICS_PORT = 10249


def process(cluster: Cluster, member: Member) -> Process:
    service = cluster.config.services.kubeproxy
    flags = {
        "kubeconfig": f"{FILES}/kubeconfig",
        "hostname-override": member.name,
        "cluster-cidr": str(cluster.config.services.kube_controller.cluster_cidr),
        "proxy-mode": "iptables",
    }
    if not member.traits.conntrack_tunable:
        flags["conntrack-max-per-core"] = "0"
    return Process(
        name=NAME,
        image=cluster.images["kubernetes"],
        version=cluster.versions.kubernetes,
        command=command_line(NAME, flags, service),
        probe=Probe(HEALTH_PORT, "/livez"),
        ports=(HEALTH_PORT, METRICS_PORT),
        setting="services.kubeproxy",
        files={"kubeconfig": local_kubeconfig(cluster, Subject(member.name, "system:kube-proxy"))},
        environment=(member.iptables_path, *map(str, service.extra_env)),
        binds=(*member.netfilter_binds, *map(str, service.extra_binds)),
        privileged=True,
    )


COMPONENT = Component(
    name=NAME,
    aliases=("kubeproxy",),
    process=process,
    start=StartGroup.AFTER_API,
    rollout=RolloutStage.NODES,
    has_certificate=True,
    max_skew=3,
)
