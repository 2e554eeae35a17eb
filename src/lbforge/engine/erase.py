"""Erasing the cluster from one host."""

from collections.abc import Callable, Mapping
from importlib.resources import files

from lbforge.cluster.connection import Session
from lbforge.cluster.deliver import deliver
from lbforge.cluster.desired import choose_software, traits_of_host
from lbforge.config.paths import PROGRAMS, RUNTIME
from lbforge.engine.wal import erase_wal
from lbforge.hosts.docker import containers
from lbforge.plan.diff import Observed, is_running
from lbforge.services import agent, etcd, keepalived, kubelet, vips
from lbforge.services.cluster import Member
from lbforge.state.model import State

_POD_DIRECTORIES = ("/var/log/pods", "/var/log/containers", "/var/lib/cni")


def holding(
    session: Session, cluster_id: str | None, observed: Mapping[str, Observed]
) -> dict[str, Observed]:
    """Of the observed hosts, those that hold anything of the cluster."""
    return {
        name: seen
        for name, seen in observed.items()
        if seen.containers
        or (cluster_id and session.fleet.hosts[name].facts.cluster_id == cluster_id)
    }


def runs_etcd(observed: Observed) -> bool:
    return any(path.startswith(f"{etcd.NAME}/") for path in observed.files)


def tool_images(
    session: Session, state: State | None, ours: Mapping[str, Observed]
) -> dict[str, str]:
    """An agent image on each host, to clean up with: the one that it runs, or a verified one."""
    software = choose_software(session.config, state, refresh=False)
    pinned = (state.software if state else software).images["agent"]
    hosts, running, needed = session.fleet.hosts | session.former.hosts, {}, {}
    for name, seen in ours.items():
        if is_running(seen.containers.get(agent.NAME)):
            running[name] = seen.containers[agent.NAME]["Image"]
        else:
            is_there = pinned in containers.image_tags(hosts[name])
            needed[name] = pinned if is_there else software.images["agent"]
    deliver(session, software.versions, {name: (image,) for name, image in needed.items()})
    return running | needed


def clean_host(
    session: Session, check_lock: Callable[[], None], host_name: str, observed: Observed, image: str
) -> None:
    """Snapshots and the audit log stay."""
    host = session.fleet.hosts[host_name]
    check_lock()
    session.progress.host(host.name, "removing containers")
    # The kubelet first, or it would start pods again.
    for name in sorted(
        observed.containers, key=lambda n: (n != kubelet.NAME, n == keepalived.NAME)
    ):
        if name in (keepalived.NAME, vips.NAME):
            containers.stop(host, observed.containers[name])  # So that it drops its addresses.
        containers.remove(host, observed.containers[name]["Id"])
    for container_id in observed.leftovers:
        containers.remove(host, container_id)

    session.progress.host(host.name, "removing links and rules")
    member = Member(host.node, "", traits_of_host(host))
    command = ["env", member.iptables_path, *agent.COMMAND, "clean"]
    containers.run_task(
        host,
        "remove the pod network",
        image,
        command,
        Privileged=True,
        Binds=list(member.netfilter_binds),
    )

    session.progress.host(host.name, "removing pods and data")
    paths = session.paths
    directories = [
        paths.kubelet,
        RUNTIME,
        paths.containerd,
        *_POD_DIRECTORIES,
        PROGRAMS,
    ]
    if runs_etcd(observed):
        directories.append(paths.etcd)
        erase_wal(host, observed, session.stored_state(), image, with_corrupt=True)
    script = files(__package__).joinpath("erase.sh").read_text()
    command = [
        "nsenter",
        "--target",
        "1",
        "--mount",
        "sh",
        "-c",
        script,
        "erase",
        paths.files,
        *directories,
    ]
    containers.run_task(
        host,
        "erase the cluster's data",
        image,
        command,
        600,
        Privileged=True,
        PidMode="host",
        CgroupnsMode="host",
    )
    session.progress.host(host.name, "clean")
