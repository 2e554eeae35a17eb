"""lbforge's agent, which keeps the pod network."""

from lbforge.balancer.haproxy import LOCAL_PORT
from lbforge.config.paths import CNI_CONFIG
from lbforge.pki.certificates import Subject
from lbforge.services.cluster import Cluster, Member
from lbforge.services.credentials import pair_files
from lbforge.services.process import FILES, File, Probe, Process, json_file

NAME = "lbforge-agent"
GROUP = "lbforge:agents"
HEALTH_PORT = 6446
COMMAND = ("python3", "-m", "lbforge.agent")


def process(cluster: Cluster, member: Member) -> Process:
    network = cluster.config.network
    pod_network = {
        "backend": network.backend,
        "cluster_cidr": cluster.config.services.kube_controller.cluster_cidr,
        "mtu": network.mtu,
        "vxlan_port": network.vxlan_port,
        "cni_conf_dir": CNI_CONFIG,
    }
    settings = {
        "node_name": member.name,
        "node_ip": member.ip,
        "api_server": f"127.0.0.1:{LOCAL_PORT}",
        "ca_file": f"{FILES}/ca.crt",
        "cert_file": f"{FILES}/client.crt",
        "key_file": f"{FILES}/client.key",
        "health_port": HEALTH_PORT,
        "network": pod_network if network.plugin == "builtin" else None,
    }
    subject = Subject(member.name, f"lbforge:agent:{member.name}", group=GROUP)
    return Process(
        name=NAME,
        image=cluster.images["agent"],
        version="",
        command=(*COMMAND, "run", f"{FILES}/agent.json"),
        probe=Probe(HEALTH_PORT, "/healthz"),
        ports=(HEALTH_PORT,),
        setting="network",
        files={
            "agent.json": json_file(settings),
            "ca.crt": File(cluster.keyring.ca()),
            **pair_files("client", cluster.keyring.issue(subject)),
        },
        environment=(member.iptables_path,),
        binds=(f"{CNI_CONFIG}:{CNI_CONFIG}", *member.netfilter_binds),
        privileged=True,
    )
