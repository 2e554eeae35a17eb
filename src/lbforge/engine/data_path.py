"""The gate of a rollout: a host is back only when a new pod on it works as well as before."""

import json
import random
import time
from collections.abc import Collection, Iterable, Sequence

from lbforge.engine.effects import Effects
from lbforge.engine.replace import replace_processes
from lbforge.engine.steps import Rollout
from lbforge.errors import LbforgeError
from lbforge.kube.nodes import NODES, nodes_by_name, why_not_ready
from lbforge.plan.container import FILES_LABEL
from lbforge.plan.diff import Change
from lbforge.plan.findings import ANCHORS, DNS, DNS_SERVER, POD, SERVICE, Finding
from lbforge.plan.waves import NODE_PROCESSES
from lbforge.services import agent
from lbforge.waiting import more_time

Baseline = dict[str, set[str]]
"""By host, the checks that passed before the rollout. Only those have to pass after it."""

_SETTINGS = "agent.json"


def take_baseline(effects: Effects, changes: Iterable[Change]) -> Baseline:
    gated = list(dict.fromkeys(c.host for c in changes if _touches_data_path(effects, c)))
    if not gated:
        return {}
    effects.progress.phase("Trying the data path before the rollout")
    others = [name for name in effects.seen.members if name not in gated]
    try:
        nodes = nodes_by_name(effects.kube)
        ready = [name for name in (*others, *gated) if not why_not_ready(nodes.get(name))]
        hosts, seconds = [name for name in gated if name in ready], effects.timeouts.pod_start
        findings = _try(effects, hosts, ready[:ANCHORS], seconds) if hosts else []
    except LbforgeError as error:
        effects.warn(f"this rollout goes on without trying the data path: {error.message}")
        return {}
    baseline: Baseline = {}
    for finding in findings:
        if not finding.passed and finding.host in gated:
            effects.warn(f"{finding.host} is broken already, which stops nothing: {finding.detail}")
        elif finding.passed and finding.host and not finding.skipped:
            baseline.setdefault(finding.host, set()).add(finding.name)
    return baseline


class Gate:
    """For one wave."""

    def __init__(self, effects: Effects, baseline: Baseline, rollout: Rollout[Change]) -> None:
        self._effects, self._baseline, self._rollout = effects, baseline, rollout
        self._pending = set(rollout.turns)

    def take_turn(self, name: str, changes: Sequence[Change]) -> None:
        effects = self._effects
        touching = [change for change in changes if _touches_data_path(effects, change)]
        if touching and name in self._baseline:
            room = self._room_for_pods(name)
            replace_processes(effects, name, changes, lambda: self._prove(name, touching, room))
        else:
            replace_processes(effects, name, changes)
        self._pending.discard(name)

    def _prove(self, name: str, changes: Sequence[Change], room: object) -> None:
        """Each attempt has new pods and a new Service, on the next of a few other hosts."""
        effects, seconds = self._effects, self._effects.timeouts.data_path
        effects.on(name).say("trying the data path")
        is_apart = any(_moves_tunnel(effects, change) for change in changes)
        required = self._baseline[name] - ({DNS} if is_apart else set())
        peers, deadline = self._peers(name, is_apart=is_apart), time.monotonic() + seconds
        while True:
            anchor = peers.pop(0) if peers else name
            try:
                findings = _try(effects, [name], [anchor], seconds)
            except LbforgeError as error:
                # A drain may have evicted a webhook that every new pod needs.
                if self._rollout.drained and time.monotonic() > deadline:
                    effects.warn(f"no pod could be tried on {name}: {error.message}")
                    return
                findings = [Finding(POD, name, False, f"no pod can be made: {error.message}")]
            if _is_full(name, findings) and self._room_for_pods(name) == room:
                effects.warn(f"{name} has no room for a pod, so none was tried on it")
                return
            if _failed(findings, anchor, [POD]) and not _failed(findings, name, [POD]):
                continue
            # The only node that can run CoreDNS stays cordoned until this gate has passed.
            lacks_dns = self._rollout.drained and _failed(findings, None, [DNS_SERVER])
            if not (faults := _failed(findings, name, required - {DNS} if lacks_dns else required)):
                return
            effects.observer.host(name).ping()  # A host that is lost cannot be rolled back.
            if time.monotonic() > deadline:
                raise _broken(effects, name, changes, faults)
            peers += [anchor] * (anchor != name)
            time.sleep(effects.timeouts.rollout_poll)

    def _peers(self, name: str, *, is_apart: bool) -> list[str]:
        """`is_apart` where only the hosts that have had their turn can hear this one."""
        pending, baseline = set(self._pending), self._baseline
        peers = baseline.keys() & self._effects.seen.hosts.keys() - {name}
        # Shuffled, so that turns at the same time do not all lean on one host.
        chosen = random.sample(list(peers), len(peers))
        chosen.sort(key=lambda peer: (peer in pending, SERVICE not in baseline[peer]))
        return [peer for peer in chosen if not (is_apart and peer in pending)][:ANCHORS]

    def _room_for_pods(self, name: str) -> object:
        node = self._effects.kube.find(f"{NODES}/{name}") or {}
        return node.get("status", {}).get("allocatable", {}).get("pods")


def _try(
    effects: Effects, hosts: Sequence[str], anchors: Sequence[str], seconds: float
) -> list[Finding]:
    """Its pods are no change to the cluster, and must be removed even once the lock is lost."""
    session = effects.observer.session
    return session.transport.try_data_path(
        session, effects.observer.clients, hosts, anchors, seconds
    )


def _broken(
    effects: Effects, name: str, changes: Sequence[Change], faults: list[str]
) -> LbforgeError:
    settings = dict.fromkeys(change.process.setting for change in changes)
    places = ", ".join(f"{key} ({effects.want.config.locate(key)})" for key in settings)
    return LbforgeError(
        f"{name}: pods no longer work on it",
        details=faults,
        hint=f"check {places}, then run the same command again; {more_time('data_path')}",
    )


def _failed(findings: Iterable[Finding], host: str | None, names: Collection[str]) -> list[str]:
    """A check that was skipped has not passed."""
    own = (finding for finding in findings if finding.host == host and finding.name in names)
    return [finding.detail for finding in own if finding.skipped or not finding.passed]


def _is_full(name: str, findings: Iterable[Finding]) -> bool:
    return any("OutOfpods" in detail for detail in _failed(findings, name, [POD]))


def _touches_data_path(effects: Effects, change: Change) -> bool:
    if change.process.name != agent.NAME:
        return change.process.name in NODE_PROCESSES
    running = effects.on(change.host).seen.containers[agent.NAME]
    old, new = _networks(effects, change)
    return bool(new) and (old != new or running["Config"]["Image"] != change.process.image)


def _moves_tunnel(effects: Effects, change: Change) -> bool:
    if change.process.name != agent.NAME:
        return False
    old, new = _networks(effects, change)
    return any(old.get(key) != new.get(key) for key in ("backend", "vxlan_port"))


def _networks(effects: Effects, change: Change) -> tuple[dict[str, object], dict[str, object]]:
    """The settings of the pod network that the agent runs with, and those that it is to get."""
    seen = effects.on(change.host).seen
    directory = seen.containers[agent.NAME]["Config"]["Labels"].get(FILES_LABEL)
    old, _ = seen.files.get(f"{directory}/{_SETTINGS}", (b"{}", 0))
    new = change.process.files[_SETTINGS].content
    try:
        return json.loads(old).get("network") or {}, json.loads(new)["network"] or {}
    except ValueError:  # Someone has damaged the file.
        return {}, json.loads(new)["network"] or {}
