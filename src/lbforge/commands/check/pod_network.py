"""From pod to pod across nodes, with small packets and with full-size ones."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future

from lbforge.cluster.datapath import prober
from lbforge.cluster.datapath.remote import Answer, first_fault
from lbforge.cluster.datapath.trial import Trial
from lbforge.plan.findings import Finding, Link, culprits, links_between, skipped
from lbforge.services import agent
from lbforge.services.process import Probe

NETWORK, SIZE = "pod-network", "packet-size"


def pod_network_findings(trial: Trial) -> Iterator[Finding]:
    links, seconds = links_between(list(trial.pods), trial.services), trial.timeouts.connection
    if not links:
        for host in trial.pods:
            yield from (skipped(n, host, "no other node has a pod") for n in (NETWORK, SIZE))
        return
    small = {
        (a, b): [
            trial.pods[a].prober.in_pod(
                prober.connect, ip, prober.PORT, trial.pods[b].name, seconds
            )
            for ip in trial.pods[b].addresses
        ]
        for a, b in links
    }
    open_links = [link for link in links if not first_fault(*small[link])]
    large = {
        (a, b): [
            trial.pods[a].prober.in_pod(prober.exchange_full_size, ip, seconds / 2)
            for ip in trial.pods[b].addresses
        ]
        for a, b in open_links
    }
    yield from _judge(NETWORK, small, lambda host: _network_cause(trial, host), "connections")
    yield from _judge(SIZE, large, lambda host: _size_cause(trial), "full-size packets")


def _judge(
    name: str,
    jobs: Mapping[Link, Sequence[Future[Answer]]],
    cause: Callable[[str], str],
    traffic: str,
) -> Iterator[Finding]:
    faults = {link: fault for link, own in jobs.items() if (fault := first_fault(*own))}
    blamed = culprits(jobs.keys(), faults.keys())
    by_host: dict[str, list[Link]] = {}
    for link in jobs:
        for host in link:
            by_host.setdefault(host, []).append(link)
    for host, links in by_host.items():
        if host in blamed:
            broken = [link for link in links if link in faults]
            detail = f"{traffic} fail between its pod and {_others(host, broken)}"
            yield Finding(name, host, False, f"{detail} ({faults[broken[0]]}): {cause(host)}")
        elif sound := [link for link in links if link not in faults]:
            detail = f"{traffic} pass between its pod and {_others(host, sound)}"
            yield Finding(name, host, True, detail)


def _others(host: str, links: Collection[Link]) -> str:
    others = sorted({end for link in links for end in link} - {host})
    return ", ".join(others) if len(others) <= 5 else f"{len(others)} other nodes"


def _network_cause(trial: Trial, host: str) -> str:
    network = trial.config.network
    if network.plugin != "builtin":
        return "check your network plugin, and any NetworkPolicy in kube-system"
    if ailment := trial.ailment(host, agent.NAME, Probe(agent.HEALTH_PORT, "/healthz")):
        return ailment
    if network.backend == "vxlan":
        return f"a firewall probably blocks UDP port {network.vxlan_port}, or forwarding"
    return "the network probably drops packets that have a pod's address, or a firewall does"


def _size_cause(trial: Trial) -> str:
    is_ours = trial.config.network.plugin == "builtin"
    setting = "network.mtu" if is_ours else "your network plugin's"
    return f"the MTU of the path is less than the pods'; mend the path, or lower {setting}"
