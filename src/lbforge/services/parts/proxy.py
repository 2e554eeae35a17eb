"""The file's proxy, for the processes that reach outside the cluster."""

import shlex
from dataclasses import replace
from ipaddress import ip_network
from urllib.parse import urlsplit

from lbforge.config.parse.values import as_ip
from lbforge.services.cluster import Cluster
from lbforge.services.process import FILES, File, Process

_LOOPBACK = ("localhost", "127.0.0.0/8", "::1")
_LAUNCHER = "with-proxy"
_LASTING, _MEMBERS = "no-proxy", "no-proxy-members"


def behind_proxy(cluster: Cluster, process: Process) -> Process:
    """Through a launcher, as `docker inspect` would show a password in the environment."""
    proxy = cluster.config.proxy
    if proxy is None:
        return process
    script = f"""\
#!/bin/sh
url={shlex.quote(proxy.url_with_login)} direct="${{1#*=}},${{2#*=}}"
shift 2
export HTTP_PROXY="$url" HTTPS_PROXY="$url" NO_PROXY="$direct"
exec "$@"
"""
    lasting, members = ",".join(_lasting(cluster)), ",".join(_members(cluster))
    launcher = (f"{FILES}/{_LAUNCHER}", f"--{_LASTING}={lasting}", f"--{_MEMBERS}={members}")
    return replace(
        process,
        command=(*launcher, *process.command),
        startup_flags=process.startup_flags | {_MEMBERS},
        files={**process.files, _LAUNCHER: File(script, secret=True, mode=0o700)},
    )


def proxy_for(cluster: Cluster, url: str) -> str | None:
    """The proxy that a host uses for this URL, with its login."""
    proxy, parts = cluster.config.proxy, urlsplit(url)
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    if proxy is None or any(_covers(e, host, port) for e in _lasting(cluster) + _members(cluster)):
        return None
    return proxy.url_with_login


def _lasting(cluster: Cluster) -> list[str]:
    config = cluster.config
    assert config.proxy is not None
    ranges = map(str, (*config.pod_ranges.all, *config.service_ranges.all))
    domains = (".svc", f".{config.services.kubelet.cluster_domain}")
    return list(dict.fromkeys((*_LOOPBACK, *ranges, *domains, *config.proxy.no_proxy)))


def _members(cluster: Cluster) -> list[str]:
    """A process takes these up when it is next replaced, so a new host restarts nothing."""
    found = {cluster.endpoint.host, cluster.endpoint.address} if cluster.endpoint else set()
    for member in cluster.members:
        found |= {member.ip, member.node.address, member.node.internal_address}
    return sorted(filter(None, found))


def _covers(entry: str, host: str, port: int) -> bool:
    """As Go, and so containerd, reads NO_PROXY."""
    address = as_ip(host)
    if "/" in entry or as_ip(entry):
        return address is not None and address in ip_network(entry)
    wanted = urlsplit(f"//{entry}")
    name = wanted.hostname or ""
    below = address is None and host.endswith(f".{name.removeprefix('.')}")
    return wanted.port in (None, port) and (host == name or below)
