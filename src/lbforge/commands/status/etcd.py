"""etcd's members: their health, their data, their alarms and their room."""

import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from lbforge.cluster import etcd_links
from lbforge.cluster.members import voters
from lbforge.commands.status.findings import UP, Finding, Severity, see_log
from lbforge.commands.status.inquiry import Inquiry
from lbforge.commands.status.survey import UnansweredError
from lbforge.config.model import Node, Role
from lbforge.errors import LbforgeError
from lbforge.etcd.client import member_names, member_status
from lbforge.etcd.quota import quota_of
from lbforge.parallel import run_each
from lbforge.phases.external_etcd.endpoints import Answer, ask_endpoints
from lbforge.phases.membership.corruption import NO_MAJORITY_HINT, Soundness, examine
from lbforge.phases.membership.data_loss import RESTORE_HINT, find_loss
from lbforge.services import etcd

WARNING_SHARE, PROBLEM_SHARE = 0.8, 0.95
_MAKE_ROOM = (
    "run `lbforge etcd defrag`; if that frees too little, raise "
    "services.etcd.extra_args.quota-backend-bytes and run `lbforge up`"
)
_MEND_LINK = f"{etcd_links.HINT}; then run `lbforge status`"


@dataclass
class EtcdMember:
    name: str
    host: str | None
    healthy: bool = False
    leader: bool = False
    version: str | None = None
    database_bytes: int | None = None
    alarms: tuple[str, ...] = ()
    corrupt: bool = False
    """Its data differs from the majority's."""
    quota_bytes: int | None = None


def etcd_members(inquiry: Inquiry) -> list[EtcdMember]:
    if inquiry.config.services.etcd.is_external:
        return _external_members(inquiry)
    survey, state = inquiry.survey, inquiry.state
    examined = survey.ask(
        partial(examine, inquiry.clients, inquiry.hosts, voters(state), state.corrupt_members)
    )
    loss = survey.ask(partial(find_loss, inquiry.clients, inquiry.hosts, state))
    ips = {name: state.hosts[name].ip for name in voters(state)}
    patience = max(1, survey.grace / 2)
    links = survey.ask(
        partial(etcd_links.broken_links, inquiry.clients, inquiry.hosts, ips, patience)
    )
    members = run_each(partial(_member, inquiry), inquiry.config.with_role(Role.ETCD))
    _report_room(inquiry, members)
    strangers = _unexpected_members(inquiry, members)
    with inquiry.finding_out("whether etcd has its data"):
        if message := survey.answer(loss):
            inquiry.report(Finding("etcd", message, RESTORE_HINT))
    with inquiry.finding_out("whether etcd's members agree"):
        _report_corruption(inquiry, members, survey.answer(examined))
    with inquiry.finding_out("the links between etcd's members"):
        inquiry.report(*(Finding("etcd", str(link), _MEND_LINK) for link in survey.answer(links)))
    return members + strangers


def lost_quorum(members: list[EtcdMember], unreachable: Collection[str]) -> list[Finding]:
    """Only on a member's own word, as a host that SSH does not reach may still vote."""
    away = [member.host for member in members if member.host and member.host in unreachable]
    is_leaderless = any("no leader" in alarm for member in members for alarm in member.alarms)
    if not is_leaderless or 2 * len(away) < len(members):
        return []
    hint = (
        f"bring back {', '.join(away)}; if that cannot be done, run `lbforge etcd snapshot-save`, "
        "take the dead out of the file, and run `lbforge etcd snapshot-restore --name NAME`"
    )
    return [Finding("etcd", "etcd has lost its quorum", hint)]


def unexplained(members: list[EtcdMember], unknown: Collection[str]) -> list[Finding]:
    """For a cluster in which nothing else was found."""
    return [
        Finding(
            "etcd",
            f"{member.name} is not healthy{''.join(f': {alarm}' for alarm in member.alarms)}",
            see_log(member.host, etcd.NAME) if member.host else "run `lbforge plan`",
        )
        for member in members
        if not member.healthy and member.name not in unknown
    ]


def _member(inquiry: Inquiry, node: Node) -> EtcdMember:
    member, survey = EtcdMember(etcd.member_name(node.name), node.name), inquiry.survey
    if (host := inquiry.hosts.get(node.name)) is None:
        return member
    ailment = survey.ask(partial(inquiry.clients.ailment, host, etcd.PROBE))
    try:
        found = survey.get(partial(member_status, inquiry.clients.etcd(host)))
        member.leader, member.version, member.alarms = found.leader, found.version, found.alarms
        member.database_bytes = found.database_bytes
        command = inquiry.processes(node.name).get(etcd.NAME, {}).get("Command", "")
        quota = quota_of(command.split(), map(str, inquiry.config.services.etcd.extra_env))
        member.quota_bytes = None if quota == sys.maxsize else quota
        member.healthy = not found.alarms and survey.answer(ailment) is None
    except UnansweredError as error:
        inquiry.unknown[member.name] = error.message
    except LbforgeError:
        pass  # The host's own status says why.
    return member


def _report_room(inquiry: Inquiry, members: list[EtcdMember]) -> None:
    if any("NOSPACE" in alarm for member in members for alarm in member.alarms):
        message = "etcd has raised its NOSPACE alarm: it ran out of quota, and refuses all writes"
        inquiry.report(Finding("etcd", message, _MAKE_ROOM))
        return
    for member in members:
        share = (member.database_bytes or 0) / (member.quota_bytes or sys.maxsize)
        if share >= WARNING_SHARE:
            message = f"etcd has used {share:.0%} of its quota, at which it refuses all writes"
            severity: Severity = "problem" if share >= PROBLEM_SHARE else "warning"
            inquiry.report(Finding("etcd", message, _MAKE_ROOM, member.host, severity))


def _report_corruption(inquiry: Inquiry, members: list[EtcdMember], soundness: Soundness) -> None:
    for member in members:
        if member.host in soundness.odd:
            member.corrupt, member.healthy = True, False
    hint = NO_MAJORITY_HINT if soundness.is_undecided else UP
    inquiry.report(*(Finding("etcd", problem, hint) for problem in soundness.problems()))


def _unexpected_members(inquiry: Inquiry, known: list[EtcdMember]) -> list[EtcdMember]:
    """Those that count towards the quorum although the file does not have them."""
    for host in (inquiry.hosts[m.host] for m in known if m.healthy and m.host):
        with suppress(LbforgeError):
            listed = inquiry.survey.get(partial(member_names, inquiry.clients.etcd(host)))
            names = [name for name in listed if name not in {member.name for member in known}]
            for name in names:
                message = f"etcd has the member {name}, which is not in the file"
                inquiry.report(Finding("etcd", message, "run `lbforge plan`"))
            return [EtcdMember(name, None) for name in names]
    return []


def _external_members(inquiry: Inquiry) -> list[EtcdMember]:
    answers: list[Answer] = []
    with inquiry.finding_out("the external etcd"):
        answers = inquiry.survey.get(partial(ask_endpoints, inquiry.session))
    for answer in (answer for answer in answers if answer.ailment):
        hint = f"see `etcdctl endpoint health --endpoints {answer.url}` on a control-plane host"
        inquiry.report(Finding("etcd", str(answer), hint))
    return [_external_member(url, answers) for url in etcd.external_urls(inquiry.config)]


def _external_member(url: str, answers: list[Answer]) -> EtcdMember:
    own = [answer for answer in answers if answer.url == url]
    healthy = bool(own) and not any(answer.ailment for answer in own)
    version = next((answer.version for answer in own if answer.version), None)
    return EtcdMember(url, None, healthy, version=version)
