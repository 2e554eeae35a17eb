"""`status` as a JSON document and as text. The JSON fields are a contract."""

from collections.abc import Iterator
from dataclasses import asdict

from lbforge.cli.reports.findings import heading, verdict
from lbforge.cli.reports.snapshots import newest_report
from lbforge.cli.reports.text import Report, listed, moment, table
from lbforge.commands.status import snapshots
from lbforge.commands.status.cluster import NODES, Status
from lbforge.phases.endpoint.status import EndpointStatus


def status_report(status: Status) -> Report:
    snapshot, snapshot_line = newest_report(status.snapshot)
    if status.external_etcd:
        snapshot_line = "etcd is external; lbforge takes no snapshots of it."
    elif snapshots.SUBJECT in status.unknown:
        snapshot_line = "Newest snapshot: not known"
    addresses = [(a.address, a.owner, ",".join(a.holders) or "-") for a in status.addresses]
    parts = [
        "\n".join(heading(status)),
        _hosts_table(status),
        f"{_members_table(status)}\n{snapshot_line}",
        *_endpoint_tables(status.endpoint),
        table([("ADDRESS", "OWNER", "HOLDERS"), *addresses]) if addresses else "",
        "\n".join(_summaries(status)),
        "\n".join(verdict(status)),
    ]
    return {
        "healthy": status.healthy,
        "lock": status.lock and asdict(status.lock) | {"since": moment(status.lock.since)},
        "unfinished": [asdict(each) for each in status.unfinished],
        "hosts": [asdict(host) for host in status.hosts],
        "etcd": {
            "members": [asdict(member) for member in status.members],
            "newest_snapshot": snapshot,
            "external": status.external_etcd,
        },
        "vips": _vips(status.endpoint) + [address._asdict() for address in status.addresses],
        "endpoint": status.endpoint and asdict(status.endpoint),
        "dns": status.dns and asdict(status.dns),
        "addons": [asdict(addon) for addon in status.addons],
        "certificates_expire": moment(status.certificates_expire),
        "problems": [str(problem) for problem in status.problems],
        "findings": [asdict(finding) for finding in status.findings],
        "unknown": [{"subject": each, "reason": why} for each, why in status.unknown.items()],
    }, "\n\n".join(filter(None, parts))


def _hosts_table(status: Status) -> str:
    rows = [("HOST", "ROLES", "STATE", "VERSION")]
    for host in status.hosts:
        state = ["Unknown" if NODES in status.unknown else "Ready" if host.ready else "NotReady"]
        state += ["cordoned"] * host.cordoned + ["unreachable"] * (not host.reachable)
        rows.append((host.name, ",".join(host.roles), ",".join(state), host.version or "-"))
    return table(rows)


def _members_table(status: Status) -> str:
    rows = [("ETCD MEMBER", "STATE", "SIZE", "VERSION")]
    for member in status.members:
        is_unknown = member.name in status.unknown or member.host in status.unreachable
        otherwise = "unknown" if is_unknown else "unhealthy"
        state = ["healthy" if member.healthy else otherwise, *["leader"] * member.leader]
        state += sorted({alarm.rpartition(":")[2].strip() for alarm in member.alarms})
        sizes = filter(None, (member.database_bytes, member.quota_bytes))
        size = " of ".join(f"{each / 1e6:.0f} MB" for each in sizes) or "-"
        rows.append((member.name, ",".join(state), size, member.version or "-"))
    return table(rows)


def _summaries(status: Status) -> Iterator[str]:
    if dns := status.dns:
        count = f"{len(dns.resolves_from)} of {len(status.hosts)}"
        yield f"DNS: {dns.address} is seen to resolve from {count} hosts"
    if status.addons:
        yield "Add-ons: " + listed(f"{a.name} {a.available}/{a.wanted}" for a in status.addons)
    yield f"Certificates: valid until {status.certificates_expire:%Y-%m-%d}"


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
