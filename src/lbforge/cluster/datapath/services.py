"""Whether pods reach new Services. An old one proves nothing, as its rules outlive kube-proxy."""

from collections.abc import Collection, Sequence

from lbforge.cluster.datapath import objects, prober
from lbforge.cluster.datapath.remote import first_fault
from lbforge.cluster.datapath.trial import Trial
from lbforge.kube.client import KubeApi, Object
from lbforge.parallel import run_each
from lbforge.plan.findings import SERVICE, Finding, judged
from lbforge.services import kube_proxy
from lbforge.services.process import Probe


def service_findings(trial: Trial, hosts: Sequence[str]) -> list[Finding]:
    """A host passes if its pod reaches one Service on another node, at all of its addresses."""
    seconds = trial.timeouts.connection

    def examine(host: str) -> Finding:
        own = trial.pods[host].prober
        anchors = [a for a in trial.services if a != host] or list(trial.services)
        jobs = {
            anchor: [
                own.in_pod(prober.connect, ip, prober.PORT, trial.pods[anchor].name, seconds)
                for ip in trial.services[anchor]["spec"]["clusterIPs"]
            ]
            for anchor in anchors
        }
        faults = {anchor: first_fault(*jobs[anchor]) for anchor in anchors}
        reached = [anchor for anchor, fault in faults.items() if not fault]
        failure = None
        if not reached:
            failure = (
                f"its pod does not reach a new Service on {', '.join(anchors)} "
                f"({faults[anchors[0]]}): {service_cause(trial, host, anchors)}"
            )
        return judged(SERVICE, host, failure, f"reaches a new Service on {', '.join(reached)}")

    return run_each(examine, [host for host in hosts if host in trial.pods])


def service_cause(trial: Trial, host: str, anchors: Collection[str]) -> str:
    if ailment := trial.ailment(host, kube_proxy.NAME, Probe(kube_proxy.HEALTH_PORT, "/livez")):
        return ailment
    own = trial.pods[host].prober
    direct = [
        own.in_pod(prober.connect, pod.addresses[0], prober.PORT, pod.name, 1)
        for pod in (trial.pods[anchor] for anchor in anchors)
    ]
    if all(job.result().fault for job in direct):
        return "the pod network does not lead there either"
    if not any(s.get("endpoints") for a in anchors for s in slices(trial.kube, trial.services[a])):
        return "the Service got no endpoints; check kube-controller-manager"
    return f"kube-proxy runs, but its rules do not work; see `lbforge logs {host} kube-proxy`"


def slices(kube: KubeApi, service: Object) -> list[Object]:
    metadata = service["metadata"]
    namespace = metadata.get("namespace", objects.NAMESPACE)
    return kube.items(
        f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices",
        labelSelector=f"kubernetes.io/service-name={metadata['name']}",
    )
