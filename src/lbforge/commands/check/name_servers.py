"""Each of the cluster's DNS servers by itself, and names outside the cluster."""

from collections.abc import Sequence

from lbforge.cluster.datapath import prober
from lbforge.cluster.datapath.dns import BRIEF_SECONDS, SEE_PODS, Server, api_address, dns_servers
from lbforge.cluster.datapath.trial import Trial
from lbforge.hosts.ssh.routes import host_and_port
from lbforge.parallel import run_each
from lbforge.plan.findings import DNS_SERVER, Finding, judged, skipped

OUTSIDE = "dns-outside"
# Either shows that the query got there. A name that is new is in no cache.
_RESOLVED = ("NOERROR", "NXDOMAIN")
_OUTSIDE_DOMAIN = "example.com"
_NO_SERVER = ("Connection refused", "Network is unreachable")


def name_server_findings(trial: Trial) -> list[Finding]:
    """Each is asked from the pod on its own host, so that no other fault is taken for its own."""
    servers = {s.pod: s for s in dns_servers(trial) or () if s.host in trial.pods}
    found = run_each(lambda server: _examine(trial, server), servers.values())
    return [finding for own in found for finding in own]


def _examine(trial: Trial, server: Server) -> list[Finding]:
    assert server.host is not None
    dns, own = trial.config.dns, trial.pods[server.host].prober
    name = f"kubernetes.default.svc.{trial.config.services.kubelet.cluster_domain}"
    asked, seconds = [(server.address, server.port)], trial.timeouts.connection
    if fault := own.in_pod(prober.resolve, asked, name, api_address(trial), seconds).result().fault:
        fault = f"the DNS pod {server.pod} does not resolve {name} ({fault}); {SEE_PODS}"
        return [Finding(DNS_SERVER, server.host, False, fault)]
    domains = {_OUTSIDE_DOMAIN: dns.upstreamnameservers, **dns.stubdomains}
    return [
        Finding(DNS_SERVER, server.host, True, f"{server.pod} answers"),
        *run_each(lambda domain: _outside(trial, server, domain, domains[domain]), domains),
    ]


def _outside(trial: Trial, server: Server, domain: str, configured: Sequence[str]) -> Finding:
    """The host asks first. What it cannot resolve either is no fault of the cluster."""
    assert server.host is not None
    host, own, seconds = server.host, trial.pods[server.host].prober, trial.timeouts.connection / 2
    name = f"lbforge-{trial.id}.{domain}"
    texts = configured or (own.on_host(prober.host_resolver).result().result or {}).get(
        "nameserver"
    )
    if not texts:
        return skipped(OUTSIDE, host, "neither the host nor the file names a DNS server")
    upstream = [_address_and_port(text) for text in texts]
    listed = ", ".join(host_and_port(*each) for each in upstream)
    direct = own.on_host(prober.resolve, upstream, name, None, BRIEF_SECONDS).result()
    if not configured and direct.fault in _NO_SERVER:
        return skipped(OUTSIDE, host, f"the host has no DNS server: none runs at {listed}")
    if direct.result not in (None, *_RESOLVED):
        return skipped(
            OUTSIDE, host, f"{listed} answers {direct.result} for {domain} to any client"
        )

    asked = [(server.address, server.port)]
    answer = own.in_pod(prober.resolve, asked, name, None, seconds).result()
    fault = None
    if answer.result not in _RESOLVED:
        cause = "the host can, so pods' traffic to it is blocked or not masqueraded"
        if direct.fault:
            # Behind an air gap, a server waits in vain for the others, but it knows this name.
            alive = own.on_host(prober.resolve, upstream, "localhost", None, BRIEF_SECONDS)
            if domain == _OUTSIDE_DOMAIN and not alive.result().fault:
                return skipped(OUTSIDE, host, f"{listed} runs, but resolves no outside name")
            cause = f"the host cannot either ({direct.fault}); mend it, or name another under `dns`"
        fault = (
            f"{server.pod} cannot resolve names in {domain} at {listed} "
            f"({answer.fault or answer.result}): {cause}"
        )
    return judged(OUTSIDE, host, fault, f"{server.pod} gets answers for {domain}")


def _address_and_port(text: str) -> tuple[str, int]:
    if text.startswith("[") or text.count(":") == 1:
        address, _, port = text.rpartition(":")
        return address.strip("[]"), int(port)
    return text, 53
