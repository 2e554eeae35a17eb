"""Stopping and starting a whole cluster around a restore. Pods run on meanwhile."""

from lbforge.cluster.run import Run
from lbforge.engine.nodes import label_nodes, wait_for_report
from lbforge.engine.repair import revive, revive_etcd
from lbforge.etcd.client import lift_corruption_alarms, lift_space_alarms
from lbforge.hosts.docker import containers
from lbforge.kube.nodes import NODES, nodes_by_name
from lbforge.parallel import run_each
from lbforge.phases.state_secret import delete_state_secret
from lbforge.plan.hosts import HostPlan
from lbforge.services import apiserver, containerd, etcd, keepalived, kubelet
from lbforge.services.controllers import CONTROLLER_MANAGER, SCHEDULER

_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"


def stop_cluster(run: Run) -> None:
    """Whatever has a cache of the old history, or a list of the old hosts, starts afresh."""

    def stop(name: str) -> None:
        run.check_lock()
        run.progress.host(name, "stopping")
        host, found = run.hosts[name], dict(run.observed[name].containers)
        if containerd.NAME not in {change.process.name for change in run.changes([name])}:
            del found[containerd.NAME]
        # etcd last, so that nothing is left to write to it.
        for container_name in sorted(found, key=lambda each: each == etcd.NAME):
            if container_name.startswith(keepalived.NAME):
                containers.stop(host, found[container_name])  # So that it drops its address.
            containers.remove(host, found[container_name]["Id"])

    run.progress.phase("Stopping the cluster")
    run_each(stop, run.hosts)


def start_api(run: Run) -> None:
    """Alone at first: by the snapshot's Nodes, the agents would balance onto the old hosts."""
    revive_etcd(run, [member.name for member in run.cluster.etcd_members])
    # A snapshot brings etcd's alarms with it, which block writes. A true one comes back.
    member = run.access.etcd(run.hosts[run.cluster.etcd_members[0].name])
    lift_space_alarms(member)
    lift_corruption_alarms(member)
    plans, first = run.plans, (etcd.NAME, apiserver.NAME)
    run.plans = {
        name: HostPlan(plan.member, {n: p for n, p in plan.processes.items() if n in first})
        for name, plan in plans.items()
    }
    try:
        revive(run, list(run.hosts))
    finally:
        run.plans = plans
    delete_state_secret(run)
    kube, nodes = run.access.kube, nodes_by_name(run.access.kube)
    for name in nodes.keys() - plans.keys():
        run.check_lock()
        run.progress.note(f"deleting the Node {name}, which is not in the file")
        # Kubernetes would take a minute to notice that these have nowhere to run.
        for pod in kube.items("/api/v1/pods", fieldSelector=f"spec.nodeName={name}"):
            where = "/api/v1/namespaces/{namespace}/pods/{name}".format_map(pod["metadata"])
            kube.delete(f"{where}?gracePeriodSeconds=0")
        kube.delete(f"{NODES}/{name}")
    label_nodes(run, {name: node for name, node in nodes.items() if name in plans})
    # Their holders are gone, and they would take 15 s to expire.
    for component in (CONTROLLER_MANAGER, SCHEDULER):
        kube.delete(f"{_LEASES}/{component}")


def start_nodes(run: Run) -> None:
    """The snapshot says that the Nodes are Ready; only their new kubelets can tell."""

    def wait(name: str) -> None:
        run.progress.host(name, "waiting for the Node")
        since = run.observed[name].containers[kubelet.NAME]["State"]["StartedAt"]
        builtin = run.config.network.plugin == "builtin"
        wait_for_report(run, name, run.cluster.versions.kubernetes, since, ready=builtin)

    revive(run, list(run.hosts))
    run_each(wait, run.hosts, workers=4)
