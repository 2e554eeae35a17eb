"""The ways from a host's own address to a pod: a NodePort and a hostPort."""

from collections.abc import Mapping
from ipaddress import ip_address, ip_network

from lbforge.cluster.datapath import prober
from lbforge.cluster.datapath.remote import first_fault
from lbforge.cluster.datapath.services import service_cause
from lbforge.cluster.datapath.trial import Trial
from lbforge.config.model import Service
from lbforge.kube.client import Object
from lbforge.parallel import run_each
from lbforge.plan.findings import Finding, judged, skipped

NODE_PORT, HOST_PORT = "node-port", "host-port"


def node_port_findings(trial: Trial, nodes: Mapping[str, Object]) -> list[Finding]:
    """Each from the host before it in the ring."""
    hosts = list(trial.pods)
    services = {a: s for a, s in trial.services.items() if s["spec"]["type"] == "NodePort"}
    if not services:
        return [skipped(NODE_PORT, host, "the cluster gives out no NodePort") for host in hosts]

    def fault_from(client: str, addresses: list[str], seconds: float) -> str | None:
        """One Service that answers is enough: another's pod may be on a broken host."""
        jobs = [
            [
                trial.pods[client].prober.on_host(
                    prober.connect,
                    address,
                    service["spec"]["ports"][0]["nodePort"],
                    trial.pods[anchor].name,
                    seconds,
                )
                for address in addresses
            ]
            for anchor, service in services.items()
        ]
        faults = [first_fault(*own) for own in jobs]
        return faults[0] if all(faults) else None

    def examine(number: int) -> Finding:
        host, client = hosts[number], hosts[number - 1]
        families = {ip_address(address).version for address in _addresses(nodes[client])}
        addresses = [
            address
            for address in _addresses(nodes[host])
            if ip_address(address).version in families
            and _has_node_ports(trial.config.services.kubeproxy, address)
        ]
        if not addresses:
            return skipped(NODE_PORT, host, "nodeport-addresses leaves out the node's address")
        where = f"on {' and '.join(addresses)} from {client}"
        if fault := fault_from(client, addresses, trial.timeouts.connection):
            node_ports = trial.config.services.kube_api.node_ports
            ports = f"{node_ports[0]}-{node_ports[-1]}"
            cause = f"it answers on {host} itself, so a firewall probably blocks TCP ports {ports}"
            if fault_from(host, addresses, 1):
                cause = service_cause(trial, host, trial.services)
            fault = f"a new NodePort fails {where} ({fault}): {cause}"
        return judged(NODE_PORT, host, fault, f"answers {where}")

    return run_each(examine, range(len(hosts)))


def host_port_findings(trial: Trial, nodes: Mapping[str, Object]) -> list[Finding]:
    """From the host itself, as no firewall between hosts has a reason to let that port through."""

    def examine(host: str) -> Finding:
        pod, seconds = trial.pods[host], trial.timeouts.connection
        if not (port := pod.document["spec"]["containers"][0]["ports"][0].get("hostPort")):
            return skipped(HOST_PORT, host, "the cluster does not give the pod a hostPort")
        jobs = [
            pod.prober.on_host(prober.connect, address, port, pod.name, seconds)
            for address in _addresses(nodes[host])
        ]
        if fault := first_fault(*jobs):
            cause = "the CNI plugin portmap is not in use, or a firewall overrides its rules"
            fault = f"its pod's hostPort {port} fails ({fault}): {cause}"
        return judged(HOST_PORT, host, fault, f"answers on port {port}")

    return run_each(examine, trial.pods)


def _addresses(node: Object) -> list[str]:
    listed = node["status"].get("addresses", ())
    return [entry["address"] for entry in listed if entry["type"] == "InternalIP"]


def _has_node_ports(kube_proxy: Service, address: str) -> bool:
    flag = "nodeport-addresses"
    values = kube_proxy.extra_args_array.get(flag, (kube_proxy.extra_args.get(flag, ""),))
    ranges = [part.strip() for value in values for part in value.split(",") if "/" in part]
    return not ranges or any(ip_address(address) in ip_network(r, strict=False) for r in ranges)
