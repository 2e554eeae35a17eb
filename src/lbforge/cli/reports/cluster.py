"""Results as JSON documents and as text. The JSON fields are a contract."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

from lbforge.cli.reports.snapshots import newest_report
from lbforge.commands.request import Outcome
from lbforge.commands.status import Status
from lbforge.engine.runner import Plan
from lbforge.engine.steps import Alteration, ObjectChange, Rollout, alterations
from lbforge.phases.endpoint.status import EndpointStatus
from lbforge.plan.diff import Action, Change
from lbforge.plan.hosts import HostPlan
from lbforge.plan.masking import masked_argument
from lbforge.plan.membership import MemberChange

Report = tuple[dict[str, object], str]


def outcome_report(outcome: Outcome) -> Report:
    done = alterations(outcome.steps)
    counted = f"Changed {len(outcome.changes)} container(s) and {len(outcome.objects)} object(s)."
    summary = counted if done else "Nothing changed."
    lines = [*map(_line, outcome.moves)]
    lines += [
        f"{summary} The cluster runs Kubernetes {outcome.version}.",
        f"kubeconfig: {outcome.kubeconfig}",
    ]
    undone = [_line(step) for step in outcome.undone or ()]
    if undone:
        lines.append("\n  ".join(["Left for `lbforge up` without --update-only:", *undone]))
    return {
        **({} if outcome.undone is None else {"left_undone": undone}),
        "changed": bool(done),
        "changes": [_change_document(step) for step in done],
        "version": outcome.version,
        "kubeconfig": str(outcome.kubeconfig),
    }, "\n".join(lines)


def offline_report(plans: Mapping[str, HostPlan]) -> Report:
    lines = (line for plan in plans.values() for line in _host_lines(plan))
    return {"hosts": [_host_document(plan) for plan in plans.values()]}, "\n".join(lines)


def plan_report(plan: Plan) -> Report:
    due = alterations(plan.steps)
    waves = [step for step in plan.steps if isinstance(step, Rollout)]
    document: dict[str, object] = {
        "hosts": [_host_document(each) for each in plan.want.plans.values()],
        "changes": [_change_document(step) for step in due],
        "waves": [
            {"title": w.title, "disrupts": w.disrupts, "batches": w.batches, "drained": w.drained}
            for w in waves
        ],
        "unreachable": list(plan.seen.unreachable),
    }
    lines = [
        line
        for step in due
        for line in (_change_lines(step) if isinstance(step, Change) else [_line(step)])
    ]
    if waves:
        own_etcd = not plan.want.config.services.etcd.is_external
        lines += ["", "Rollout, after an etcd snapshot:" if own_etcd else "Rollout:"]
    for number, wave in enumerate(waves, 1):
        lines.append(
            f"{number}. {wave.title}: {', then '.join(' + '.join(b) for b in wave.batches)}"
        )
        lines.append(f"   {wave.disrupts}")
        if wave.drained:
            lines.append(f"   drains {', '.join(wave.drained)}")
    return document, "\n".join(lines) or "No changes."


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


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _host_document(plan: HostPlan) -> dict[str, object]:
    node = plan.member.node
    processes = [
        {
            "name": process.name,
            "image": process.image,
            "command": [masked_argument(argument) for argument in process.command],
            "files": sorted([*process.files, *process.live_files, *process.seed_files]),
        }
        for process in plan.processes.values()
    ]
    return {
        "name": node.name,
        "address": node.address,
        "roles": list(node.role),
        "processes": processes,
    }


def _host_lines(plan: HostPlan) -> list[str]:
    node = plan.member.node
    rows = [(f"  {process.name}", process.image) for process in plan.processes.values()]
    return [f"{node.name} ({node.address}): {', '.join(node.role)}", table(rows)]


def _change_document(step: Alteration) -> dict[str, object]:
    if isinstance(step, MemberChange):
        return asdict(step)
    if isinstance(step, ObjectChange):
        return {"object": step.name, "action": "apply"}
    return {
        "host": step.host,
        "process": step.process.name,
        "action": step.action,
        "differences": [asdict(difference) for difference in step.differences],
    }


def _line(step: Alteration) -> str:
    if isinstance(step, MemberChange):
        return f"{step.host}: {step.action} ({step.detail})"
    if isinstance(step, ObjectChange):
        return f"apply {step.name}"
    return f"{step.host}: {step.action} {step.process.name}"


def _change_lines(change: Change) -> list[str]:
    heading = f"{change.host}: {change.action} {change.process.name}"
    if change.action is Action.CREATE:
        return [f"{heading} ({change.process.image})"]
    lines = [heading]
    for difference in change.differences:
        before, after = (
            "(none)" if v is None else v for v in (difference.before, difference.after)
        )
        lines.append(f"    {difference.field}: {before} -> {after}".replace("\n", "\n        "))
    return lines
