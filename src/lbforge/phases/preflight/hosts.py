"""Every problem on every host, found before anything changes."""

import statistics
from collections.abc import Iterator

from lbforge.balancer.haproxy import API_PORT
from lbforge.cluster.deliver import ARCHITECTURES
from lbforge.cluster.observe import cluster_ids, has_etcd_data
from lbforge.cluster.run import Run
from lbforge.config.model import Role
from lbforge.errors import RefusedError
from lbforge.hosts.host import Host
from lbforge.phases.endpoint.vrrp_checks import vrrp_problems
from lbforge.phases.external_etcd.checks import endpoint_problems
from lbforge.phases.preflight.data_flags import with_anchors
from lbforge.phases.preflight.dual_stack import ipv6_problems
from lbforge.phases.preflight.host_requirements import fitness_problems, warn_of_quirks
from lbforge.phases.preflight.ports import blocked_ports
from lbforge.plan.container import previous_name
from lbforge.plan.membership import processes_with_files
from lbforge.services import etcd, haproxy, keepalived

# The images, their unpacked programs, and room for etcd to start.
NEEDED_GIB = 3
MOST_SKEW_SECONDS = 30
RKE_LABEL = "io.rancher.rke.container.name"


def host_problems(run: Run) -> list[str]:
    """Those that can be seen without running anything."""
    problems: list[str] = []
    if run.state.stage == "planned":
        problems += dict.fromkeys(map(str, run.session.fleet.unreachable.values()))
    for host in run.hosts.values():
        found = [*_platform(run, host), *_occupants(run, host), *_taken_ports(run, host)]
        found += ipv6_problems(run.config, host, run.state.hosts[host.name])
        found += fitness_problems(run, host)
        problems += [f"{host.name}: {problem}" for problem in found]
    return problems + list(_clocks(run)) + list(_same_machine(run)) + list(vrrp_problems(run))


def preflight(run: Run, *, check_ports: bool) -> None:
    run.progress.phase("Checking the hosts")
    warn_of_quirks(run)
    problems = host_problems(run) + endpoint_problems(run)
    if check_ports:
        problems += blocked_ports(run, may_build=not problems)
    if problems:
        raise RefusedError(
            "the hosts are not ready:", details=problems, hint="the cluster was not changed"
        )
    run.state = with_anchors(run)


def _platform(run: Run, host: Host) -> Iterator[str]:
    facts, ip = host.facts, run.state.hosts[host.name].ip
    if host.info["Architecture"] not in ARCHITECTURES:
        yield f"lbforge runs on x86_64 and aarch64, not on {host.info['Architecture']}"
    options = " ".join(host.info.get("SecurityOptions") or ())
    if "name=rootless" in options or "name=userns" in options:
        yield "Docker runs rootless or with userns-remap, and so cannot run a kubelet"
    if ip not in facts.addresses:
        own = ", ".join(sorted(facts.addresses)) or "none"
        yield f"{ip} is not one of its own IPv4 addresses ({own}); set internal_address to one"
    if not run.observed[host.name].containers and facts.free_bytes < NEEDED_GIB << 30:
        free = f"{facts.free_bytes / (1 << 30):.1f} GiB"
        yield f"the disk of {run.cluster.paths.kubelet} has {free} free, and needs {NEEDED_GIB}"


def _occupants(run: Run, host: Host) -> Iterator[str]:
    observed, paths = run.observed[host.name], run.cluster.paths
    if others := cluster_ids(host, observed) - {run.state.cluster_id}:
        yield f"it belongs to another lbforge cluster, {', '.join(sorted(others))}; remove that"
        return
    if any(RKE_LABEL in (summary.get("Labels") or {}) for summary in observed.foreign.values()):
        yield "it runs RKE's containers, and lbforge does not take over an RKE cluster"
        return
    for process in run.plans[host.name].processes:
        for name in observed.foreign.keys() & {process, previous_name(process)}:
            yield f"someone else's container is named {name}; rename or remove it"

    ours = bool(observed.containers or host.facts.cluster_id)
    if not ours:
        for path in host.facts.foreign_files:
            yield f"{path} is left from another Kubernetes cluster; clean the host"
    if run.config.services.etcd.is_external:
        return  # It may well run on this host.
    has_data, is_member = has_etcd_data(run.session, host), Role.ETCD in host.node.role
    if is_member and run.state.hosts[host.name].etcd_in_transit:
        ours = etcd.NAME in observed.containers or etcd.NAME in processes_with_files(observed)
    if has_data and not ours:
        yield f"{paths.etcd} holds another cluster's etcd data; move it away"
    if not has_data and is_member and run.state.stage == "formed" and not run.reshapes:
        yield f"its etcd data in {paths.etcd} is gone; `lbforge up` replaces the member"


def _taken_ports(run: Run, host: Host) -> Iterator[str]:
    existing = run.observed[host.name].containers
    listening = host.facts.listening
    if haproxy.NAME in existing and keepalived.NAME in {*existing, *run.plans[host.name].processes}:
        # Our HAProxy has that port on the virtual address, where it is in no one's way.
        listening -= {("tcp", API_PORT)}
    for process in run.plans[host.name].processes.values():
        if not existing.keys() & {process.name, previous_name(process.name)}:
            for port in process.ports:
                if ("tcp", port) in listening:
                    yield f"port {port}, which {process.name} needs, is in use"
    network = run.config.network
    uses_vxlan = network.plugin == "builtin" and network.backend == "vxlan"
    is_bare = not existing and not host.facts.cluster_id
    if uses_vxlan and is_bare and ("udp", network.vxlan_port) in host.facts.listening:
        yield f"UDP port {network.vxlan_port}, which the pod network needs, is in use"


def _clocks(run: Run) -> Iterator[str]:
    """Against the other hosts. Ours only has to be near enough for the certificates."""
    offsets = {name: host.facts.clock_offset for name, host in run.hosts.items()}
    if not offsets:
        return
    usual = min(statistics.median_low(offsets.values()), key=abs)
    for name, (least, most) in offsets.items():
        if (skew := max(least - usual, usual - most)) > MOST_SKEW_SECONDS:
            yield f"{name}: its clock is {skew:.0f} s off the other hosts'; set up NTP"
    if abs(usual) > 1800:
        yield f"the hosts' clocks are {abs(usual):.0f} s off this machine's; set up NTP"


def _same_machine(run: Run) -> Iterator[str]:
    owners: dict[str, str] = {}
    for name in run.hosts:
        ip = run.state.hosts[name].ip
        if owners.setdefault(ip, name) != name:
            yield f"{name}: it has the same address as {owners[ip]}, {ip}"
