"""Taking hosts out of the cluster, and roles away from hosts that stay."""

import threading
from collections.abc import Collection
from contextlib import suppress
from functools import partial

from lbforge.balancer.haproxy import servers_in
from lbforge.cluster.desired import describe_cluster
from lbforge.cluster.members import Departure, voting_role
from lbforge.cluster.observe import observe
from lbforge.cluster.run import Run
from lbforge.cluster.strategy import Strategy, drain_rules
from lbforge.config.model import Role
from lbforge.engine.api_wait import wait_on_api
from lbforge.engine.erase import clean_host, tool_images
from lbforge.engine.leaders import handing_over, wait_for_leaders
from lbforge.engine.node_out import ROLLOUT
from lbforge.engine.nodes import label_nodes
from lbforge.engine.repair import grant_rights
from lbforge.engine.rollout import coordinate
from lbforge.errors import LbforgeError, RefusedError
from lbforge.hosts.docker import containers
from lbforge.kube.drain import drain, select_pods
from lbforge.kube.nodes import NODES, cordon, uncordon, why_not_ready
from lbforge.parallel import run_each
from lbforge.phases.denials import publish_denials
from lbforge.phases.load_balancer import hand_over_addresses
from lbforge.phases.membership.discard import discard, stop
from lbforge.phases.membership.etcd_members import remove_member
from lbforge.phases.membership.moves import Moves, budget_of
from lbforge.phases.membership.quorum import reachable
from lbforge.phases.membership.records import forget, give_up_vote, recall, record
from lbforge.phases.snapshots.handover import hand_over
from lbforge.pki.rotation import COMMANDS
from lbforge.plan.container import live_directory
from lbforge.plan.coordinator import Coordinator
from lbforge.plan.diff import is_running
from lbforge.plan.membership import unplanned
from lbforge.services import apiserver, backup, etcd, haproxy, keepalived, kubelet
from lbforge.services.controllers import CONTROLLER_MANAGER, SCHEDULER
from lbforge.waiting import DeadlineError, wait_until

API_SECONDS = 60
# A kubelet renews its lease every ten seconds.
LEASE_SECONDS = 12
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"


def withdraw_address(run: Run, moves: Moves) -> None:
    """Early, and gently. Later, a new host that hears no adverts from them would snatch it."""
    heirs = (run.observed[s.name] for s in run.cluster.control_planes if s.name in run.hosts)
    if any(is_running(seen.containers.get(keepalived.NAME)) for seen in heirs):
        for d in moves.departures:
            if Role.CONTROLPLANE in d.roles and moves.runs(d.host, keepalived.NAME):
                stop(run, reachable(run)[d.host], moves.held[d.host], [keepalived.NAME])
                run.objects.append(f"stop of {keepalived.NAME} on {d.host}")


def depart(run: Run, moves: Moves, strategy: Strategy) -> None:
    """The dead first, as they cost nothing; then workers within the budget; then one by one."""
    if moves.departures:
        _depart(run, moves, strategy)
    publish_denials(run)  # Also without departures: a name may have gone to another machine.


def _depart(run: Run, moves: Moves, strategy: Strategy) -> None:
    run.progress.phase("Removing hosts and roles")
    due = {departure.host: departure for departure in moves.departures}
    former = run.session.of_former()
    leaving = {name: seen for name, seen in moves.held.items() if due[name].whole}
    images = tool_images(run.session, run.state, leaving)
    saving = threading.Lock()

    def work(name: str) -> None:
        departure = due[name]
        if departure.whole:
            _remove_host(run, moves, departure, images.get(name))
        else:
            _drop_roles(run, moves, departure)
        with saving:
            run.steps.append(moves.step_of(departure))
            if voting_role(external_etcd=run.state.has_external_etcd) in departure.roles:
                give_up_vote(run, name)
            if departure.whole:
                forget(run, name, cleaned=name in former.fleet.hosts)
            else:
                record(run, name, roles=run.plans[name].member.node.role, etcd_in_transit=False)

    live = [name for name in due if moves.is_live(name)]
    workers = [name for name in live if due[name].roles == (Role.WORKER,)]
    budget = budget_of(run, strategy)
    run_each(work, [name for name in due if name not in live], workers=4)
    try:
        for batch in (workers, *([name] for name in live if name not in workers)):
            coordinate(run, budget, Coordinator(budget, batch), work)
    except RefusedError as error:  # By now, the host is drained.
        raise LbforgeError(error.message, details=error.details, hint=error.hint) from None
    run.aim_at(describe_cluster(run.session, run.state))
    grant_rights(run)  # They keep the hosts that left from registering again.


def require_none_returned(run: Run, nodes: Collection[str]) -> None:
    """`nodes` are from before this run's removals. It came back before it could be denied."""
    just_removed = {step.host for step in run.steps}
    if back := [n for n in run.state.uncleaned if n in nodes and n not in just_removed]:
        for name in back if run.reshapes else ():
            recall(run, name)
        raise LbforgeError(
            f"{', '.join(back)} was removed while unreachable, and has come back",
            hint="run `lbforge up` again to drain and clean it, or list it in the file",
        )


def warn_of_keys_left(run: Run, name: str) -> None:
    run.progress.warn(
        f"{name} still has keys that open the whole cluster; before it starts again, "
        f"erase its disk or run `{COMMANDS['authorities']}` and `{COMMANDS['encryption']}`"
    )


def _remove_host(run: Run, moves: Moves, departure: Departure, image: str | None) -> None:
    name = departure.host
    host, seen = run.session.former.hosts.get(name), moves.held.get(name)
    if moves.runs(name, kubelet.NAME) or (host is None and _runs_pods_unseen(run, name)):
        _drain(run, name)
    _leave_control_plane(run, moves, departure)
    if host and seen:
        stop(run, host, seen, [kubelet.NAME, backup.NAME])
        hand_over(run, host)
    run.check_lock()
    run.progress.host(name, "deleting its Node")
    delete = partial(run.access.kube.delete, f"{NODES}/{name}")
    wait_on_api(delete, seconds=API_SECONDS, failure=f"{name}: its Node could not be deleted")
    if seen and image:
        try:
            clean_host(run.session.of_former(), run.check_lock, name, seen, image)
            # If it died just now, it has its last task still, and must not be forgotten yet.
            run.session.former.hosts[name].ping()
        except LbforgeError as error:
            error.hint = f"run `up` again; with {name} switched off, it is removed uncleaned"
            raise
    elif host and host.facts.cluster_id is None:
        # The task that erased it, if that run was killed.
        for found in observe(run.session.of_former(), None, [name]).values():
            run_each(partial(containers.remove, host), found.leftovers)
    if host is None and departure.roles != (Role.WORKER,):
        warn_of_keys_left(run, name)
    run.progress.host(name, "removed")


def _drop_roles(run: Run, moves: Moves, departure: Departure) -> None:
    name, kube = departure.host, run.access.kube
    if Role.WORKER in departure.roles:
        _drain(run, name)
        label_nodes(run, {name: kube.get(f"{NODES}/{name}")})
        uncordon(kube, name, [ROLLOUT])
    _leave_control_plane(run, moves, departure)
    spared = set() if Role.ETCD in departure.roles else {etcd.NAME}
    if processes := unplanned(run.plans[name], run.observed[name]) - spared:
        discard(run, name, processes)
        run.look_again([name])


def _leave_control_plane(run: Run, moves: Moves, departure: Departure) -> None:
    name = departure.host
    if Role.CONTROLPLANE in departure.roles and name in moves.held:
        _await_other_backends(run)
        host, seen = reachable(run)[name], moves.held[name]
        for component in (CONTROLLER_MANAGER, SCHEDULER):
            with handing_over(run, name, component, outgoing=host):
                stop(run, host, seen, [component])
        stop(run, host, seen, [keepalived.NAME, apiserver.NAME])
    for step in moves.etcd.retire:
        if step.host == name:
            remove_member(run, moves, step)


def _await_other_backends(run: Run) -> None:
    """A node that knows no API server that stays would never hear of one."""
    staying = {server.name for server in run.cluster.control_planes} & run.hosts.keys()

    def knows_one(name: str) -> bool:
        directory = live_directory(run.plans[name].processes[haproxy.NAME])
        content, _ = run.observed[name].files.get(f"{directory}/{haproxy.BACKENDS}", (b"", 0))
        return not staying.isdisjoint(servers_in(content.decode(errors="replace")))

    def obstacle() -> str | None:
        run.look_again([name for name in run.hosts if not knows_one(name)])
        behind = [name for name in run.hosts if not knows_one(name)]
        return f"see `docker logs lbforge-agent` on {', '.join(behind)}" if behind else None

    failure = "not every HAProxy learnt of the API servers that stay"
    wait_until(obstacle, seconds=API_SECONDS, failure=failure)


def _drain(run: Run, name: str) -> None:
    kube, rules = run.access.kube, drain_rules(run)
    # The pods of a node that is not Ready would never be seen to stop.
    if why_not_ready(kube.find(f"{NODES}/{name}")):
        return
    run.check_lock()
    try:
        cordon(kube, name, ROLLOUT)
        run.progress.host(name, "cordoned")
        if select_pods(kube, name, rules)[0]:
            # Evicted pods are replaced, and leave their Services, only while one leads.
            wait_for_leaders(run, [CONTROLLER_MANAGER])
        hand_over_addresses(run, name)
        drain(kube, name, rules, partial(run.progress.host, name), run.cancelled)
    except LbforgeError as error:
        with suppress(LbforgeError):
            uncordon(kube, name, [ROLLOUT])
            error.message += "; it stays in the cluster, and our cordon is lifted"
        raise


def _runs_pods_unseen(run: Run, name: str) -> bool:
    """Whether only SSH fails. A host that has just died stays Ready for most of a minute."""
    kube = run.access.kube
    if why_not_ready(kube.find(f"{NODES}/{name}")):
        return False
    if not any(select_pods(kube, name, drain_rules(run))):
        return False
    renewals = set()

    def silence() -> str | None:
        lease = kube.find(f"{_LEASES}/{name}")
        renewals.add(lease and lease["spec"].get("renewTime"))
        return None if len(renewals) > 1 else "its lease is not renewed"

    run.progress.host(name, "listening for its kubelet")
    try:
        wait_on_api(silence, seconds=LEASE_SECONDS, failure=f"{name} is silent")
    except DeadlineError:
        return False
    return True
