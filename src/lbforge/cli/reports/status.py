"""`status` as a JSON document and as text. The JSON fields are a contract."""

from dataclasses import asdict

from lbforge.cli.reports.snapshots import newest_report
from lbforge.cli.reports.text import Report, table
from lbforge.commands.status import Status
from lbforge.phases.endpoint.status import EndpointStatus


def status_report(status: Status) -> Report:
    hosts = [("HOST", "ROLES", "STATE", "VERSION")]
    for host in status.hosts:
        state = ["Ready" if host.ready else "NotReady"]
        state += ["cordoned"] * host.cordoned + ["unreachable"] * (not host.reachable)
        hosts.append((host.name, ",".join(host.roles), ",".join(state), host.version or "-"))
    members = [("ETCD MEMBER", "STATE", "SIZE", "VERSION")]
    for member in status.members:
        state = [
            "healthy" if member.healthy else "unhealthy",
            *["leader"] * member.leader,
            *member.alarms,
        ]
        size = f"{member.database_bytes / 1e6:.0f} MB" if member.database_bytes else "-"
        members.append((member.name, ",".join(state), size, member.version or "-"))
    addresses = [(a.address, a.owner, ",".join(a.holders) or "-") for a in status.addresses]
    problems = status.problems + [
        f"{h.name}: {problem}" for h in status.hosts for problem in h.problems
    ]
    snapshot, snapshot_line = newest_report(status.snapshots.newest)
    if status.external_etcd:
        snapshot_line = "etcd is external; lbforge takes no snapshots of it."
    verdict = "The cluster is healthy." if status.healthy else "The cluster is not healthy."
    return {
        "healthy": status.healthy,
        "hosts": [asdict(host) for host in status.hosts],
        "etcd": {
            "members": [asdict(member) for member in status.members],
            "newest_snapshot": snapshot,
            "external": status.external_etcd,
        },
        "vips": _vips(status.endpoint) + [address._asdict() for address in status.addresses],
        "endpoint": status.endpoint and asdict(status.endpoint),
        "problems": problems,
    }, "\n\n".join(
        [
            table(hosts),
            f"{table(members)}\n{snapshot_line}",
            *_endpoint_tables(status.endpoint),
            *([table([("ADDRESS", "OWNER", "HOLDERS"), *addresses])] if addresses else []),
            "\n  ".join([verdict, *problems]),
        ]
    )


def _vips(endpoint: EndpointStatus | None) -> list[dict[str, object]]:
    if endpoint is None or endpoint.holders is None:
        return []
    return [
        {
            "address": endpoint.address,
            "owner": "control_plane_endpoint",
            "holders": endpoint.holders,
        }
    ]


def _endpoint_tables(endpoint: EndpointStatus | None) -> list[str]:
    if endpoint is None:
        return []
    columns = {
        "ENDPOINT": endpoint.url,
        "PROVIDER": endpoint.provider,
        "STATE": "unhealthy" if endpoint.problems else "healthy",
    }
    if endpoint.holders is None:
        columns["BACKENDS"] = ", ".join(endpoint.backends)
    else:
        columns |= {
            "ADDRESS": endpoint.address or "-",
            "HOLDERS": ",".join(endpoint.holders) or "-",
        }
    return [table([tuple(columns), tuple(columns.values())])]
