"""`remove`: taking a cluster off its hosts."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib.resources import files

from lbforge.config.model import ClusterConfig
from lbforge.config.paths import PROGRAMS, RUNTIME, kubeconfig_path, state_path
from lbforge.errors import LbforgeError, RefusedError
from lbforge.hosts import containers
from lbforge.operations import guards
from lbforge.operations.deliver import deliver
from lbforge.operations.lock import cluster_lock
from lbforge.operations.observe import observe
from lbforge.operations.service_endpoint import release_services
from lbforge.operations.session import Session, Trust, open_session
from lbforge.operations.target import choose_software, traits_of_host
from lbforge.operations.wal import erase_wal
from lbforge.parallel import attempt_each
from lbforge.plan.diff import Observed, is_running
from lbforge.progress import Progress
from lbforge.services import agent, etcd, keepalived, kubelet, vips
from lbforge.services.cluster import Member
from lbforge.state.model import State
from lbforge.state.store import save_state

_POD_DIRECTORIES = ("/var/log/pods", "/var/log/containers", "/var/lib/cni")


def remove_cluster(
    config: ClusterConfig,
    trust: Trust,
    progress: Progress,
    *,
    cluster_id: str | None,
    break_lock: bool,
) -> list[str]:
    """Returns the hosts that were cleaned. `cluster_id` stands in for a state file that is lost."""
    with (
        open_session(config, trust, progress) as session,
        cluster_lock(session, "remove", force=break_lock) as lock,
    ):
        state = session.stored_state()
        if state and cluster_id not in (None, state.cluster_id):
            raise RefusedError(
                f"the state file is that of cluster {state.cluster_id}, not {cluster_id}"
            )
        cluster_id = state.cluster_id if state else cluster_id
        observed = observe(session, cluster_id)
        ours = holding(session, cluster_id, observed)
        if state is None and not ours:
            guards.require_state_for_hosts(session, observed)

        unlisted = sorted(state.hosts.keys() - {n.name for n in config.nodes}) if state else []
        if state and unlisted and not ours and state.stage in ("started", "formed"):
            raise RefusedError(
                f"the cluster is on {', '.join(unlisted)}, and on none of the file's hosts",
                hint="list those hosts in the file again",
            )

        images = tool_images(session, state, ours)
        release_services(config, state, cluster_id, progress)
        if state and ours:
            save_state(state_path(config.path), replace(state, stage="removing"))
        progress.phase("Removing the cluster")
        outcomes = attempt_each(
            lambda name: clean_host(session, lock.check, name, ours[name], images[name]), ours
        )
        failed = {name: o for name, o in zip(ours, outcomes, strict=True) if o}
        if failed := {**session.fleet.unreachable, **failed}:
            raise LbforgeError(
                f"the cluster is not removed from {', '.join(failed)}"
                + ("; the state file is kept" if state else ""),
                details=dict.fromkeys(map(str, failed.values())),
                hint="run `lbforge remove` again when they are back, or take them out of the file",
            )
        if config.services.etcd.is_external and ours:
            progress.warn(
                f"the data stays in the external etcd, below {config.services.etcd.path}; "
                "delete it there before you use that path again"
            )
        if keepers := [name for name, seen in ours.items() if _runs_etcd(seen)]:
            progress.note(
                f"snapshots stay in {session.paths.snapshots} on {', '.join(keepers)}, and can "
                "bring the cluster back; they hold its keys and Secrets, so delete them otherwise"
            )
        if state:
            if unlisted:
                progress.warn(f"not in the file, and so not cleaned: {', '.join(unlisted)}")
            kubeconfig_path(config.path).unlink(missing_ok=True)
            state_path(config.path).unlink()
        return list(ours)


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


def _runs_etcd(observed: Observed) -> bool:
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
    if _runs_etcd(observed):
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
