"""`up`, `upgrade` and `restart`: making the hosts match the plan."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from lbforge.cluster import guards
from lbforge.cluster.certificates.adopt import require_flag_for_requests
from lbforge.cluster.certificates.directory import CertDirectory
from lbforge.cluster.connection import Trust, existing_state, open_session
from lbforge.cluster.kubeconfig import UNSIGNED, admin_pair, write_kubeconfig
from lbforge.cluster.lock import cluster_lock
from lbforge.cluster.members import erasures, former_nodes
from lbforge.cluster.run import Run, begin_run
from lbforge.cluster.strategy import Strategy
from lbforge.commands.read_ahead import read_ahead
from lbforge.commands.workers_only import change_workers, require_same_servers
from lbforge.config.model import ClusterConfig
from lbforge.config.paths import kubeconfig_path
from lbforge.config.releases import untested_notice
from lbforge.config.sections.addons import read_addons
from lbforge.engine.nodes import label_nodes, settle_nodes
from lbforge.engine.repair import revive
from lbforge.engine.replace import write_files
from lbforge.engine.snapshot_inputs import publish_kit
from lbforge.errors import LbforgeError, RefusedError
from lbforge.hosts.docker import containers
from lbforge.kube.client import Object
from lbforge.parallel import run_each
from lbforge.phases.addons.ingress import install_ingress, retire_ingress
from lbforge.phases.addons.manifests import apply_addons
from lbforge.phases.addons.pod_images import supply_bundled_pod_images
from lbforge.phases.backends import rescue_backends
from lbforge.phases.cleanup import remove_leftovers, remove_stale_files
from lbforge.phases.denials import delete_revoked_objects, publish_denials
from lbforge.phases.encryption.change import settle_encryption
from lbforge.phases.endpoint.claim import claim_endpoint
from lbforge.phases.endpoint.service import check_service_move, settle_services
from lbforge.phases.endpoint.vrrp import await_holder, introduce_peers
from lbforge.phases.external_etcd.claim import claim_path
from lbforge.phases.load_balancer import release_addresses
from lbforge.phases.membership.departures import depart, require_none_returned, withdraw_address
from lbforge.phases.membership.discard import discard_unplanned
from lbforge.phases.membership.etcd_members import reshape_etcd
from lbforge.phases.membership.moves import survey
from lbforge.phases.preflight.hosts import preflight
from lbforge.phases.processes import Restart, etcd_steps, update
from lbforge.phases.restore.marker import require_no_restore
from lbforge.phases.snapshots.uploads import require_safe_schedule
from lbforge.phases.state_secret import delete_state_secret
from lbforge.pki.rotation import NEW_REQUESTS, rolled_out
from lbforge.plan.diff import Action, Change
from lbforge.plan.membership import Step
from lbforge.plan.versions import check_containerd, check_etcd_flags, check_skew
from lbforge.progress import Progress
from lbforge.services.apiserver import user_decides_on_anonymous
from lbforge.state.ownership import own_state


def withhold_consent(erasures: Sequence[str]) -> None:
    raise RefusedError(
        "this needs your consent:",
        details=erasures,
        hint="pass --yes, or put these nodes back into the file",
    )


@dataclass(frozen=True)
class Request:
    command: str
    trust: Trust = field(default_factory=Trust)
    strategy: Strategy = field(default_factory=Strategy)
    restart: Restart | None = None
    check_ports: bool = True
    consent: Callable[[Sequence[str]], None] = withhold_consent
    """Is told what would be erased, and raises to prevent it."""
    workers_only: bool = False
    certificates: CertDirectory | None = None


@dataclass(frozen=True)
class Outcome:
    version: str
    changes: Sequence[Change]
    objects: Sequence[str]
    kubeconfig: Path
    steps: Sequence[Step] = ()
    undone: Sequence[str] | None = None
    """What a run for the workers only has left to a plain `up`."""


def converge(config: ClusterConfig, request: Request, progress: Progress) -> Outcome:
    addons = read_addons(config)
    require_safe_schedule(config)
    creates = request.command == "up"
    stored = own_state(config) if creates else existing_state(config)
    if stored:
        guards.require_same_foundations(config, stored)
    if not request.certificates:
        require_flag_for_requests(config, stored)
        if stored:
            guards.require_unexpired(stored)
    formed = stored if creates and stored and stored.stage == "formed" else None
    if request.workers_only and formed:
        require_same_servers(config, formed)
    elif request.workers_only:
        progress.warn("--update-only has no effect until the cluster has formed")
    if asked := erasures(config, formed):
        request.consent(asked)

    former = former_nodes(config, formed)
    with open_session(config, request.trust, progress, former) as session, ExitStack() as stack:
        if session.fleet.unreachable and (stored is None or stored.stage == "planned"):
            # It is bound to refuse, and names more than a failure to take the lock would.
            doomed = begin_run(session, certificates=request.certificates)
            preflight(doomed, check_ports=request.check_ports)
        lock = stack.enter_context(cluster_lock(session, request.command, state=formed))
        refresh = request.command == "upgrade"
        run = begin_run(
            session,
            lock.check,
            refresh=refresh,
            reshapes=creates,
            certificates=request.certificates,
        )
        stack.callback(run.access.kube.close)
        run.lock = lock
        if run.reshapes:
            guards.require_same_roster(config, formed, run.stored)
        try:
            phases = _worker_phases if request.workers_only and formed else run_phases
            return phases(run, request, addons)
        except RefusedError as error:
            # Exit code 3 promises that nothing changed.
            if run.applied or run.objects or run.steps:
                raise LbforgeError(error.message, details=error.details, hint=error.hint) from None
            raise


def run_phases(run: Run, request: Request, addons: Sequence[Object]) -> Outcome:
    require_no_restore(run.observed)
    read_ahead(run, addons)
    if request.command != "up":
        require_same_members(run)
    check_versions(run)
    run.save_host_keys()
    remove_leftovers(run)
    preflight(run, check_ports=request.check_ports)
    moves = survey(run, request.strategy, repair=True)
    check_service_move(run, request.strategy)
    claim_path(run)
    claim_endpoint(run)

    publish_denials(run)  # Before an API server that was off starts with its old list.
    reshape_etcd(run, moves)
    withdraw_address(run, moves)
    rescue_backends(run)
    introduce_peers(run)
    supply_bundled_pod_images(run)  # Before a containerd asks for a new pause image.
    _update_and_join(run, request)
    supply_bundled_pod_images(run)
    kubeconfig = write_kubeconfig(run.config, run.state, list(run.hosts))
    if not admin_pair(run.state):
        run.progress.warn(f"{UNSIGNED}; for a kubeconfig, {NEW_REQUESTS}")
    delete_state_secret(run)
    delete_revoked_objects(run)

    run.progress.phase("Waiting for the nodes")
    nodes = settle_nodes(run, list(run.hosts))
    # The taints of a former worker wait for its drain.
    labelled = label_nodes(run, {n: nodes[n] for n in nodes.keys() - moves.drained})
    if moves.departures:
        run.copy_state()  # Those that leave may have the only copies.
    depart(run, moves, request.strategy)
    publish_kit(run)
    _reload(run)
    discard_unplanned(run)
    release_addresses(run)
    await_holder(run)

    objects = [f"Node {node.name}" for node in labelled]
    objects += settle_encryption(run, request.strategy)
    # In this order, an add-on can take the place of our Traefik.
    objects += [*retire_ingress(run), *apply_addons(run, addons), *install_ingress(run)]
    remove_stale_files(run)
    settle_services(run)
    run.copy_state()
    objects += run.objects
    require_none_returned(run, nodes)
    _require_everyone(run)
    _end_change_of_certificates(run)
    return Outcome(run.cluster.versions.kubernetes, run.applied, objects, kubeconfig, run.steps)


def _worker_phases(run: Run, request: Request, addons: Sequence[Object]) -> Outcome:
    require_no_restore(run.observed)
    run.save_host_keys()
    remove_leftovers(run)
    preflight(run, check_ports=request.check_ports)
    undone = change_workers(run, request.strategy, addons)
    delete_state_secret(run)
    version, kubeconfig = run.state.software.versions.kubernetes, kubeconfig_path(run.config.path)
    if not kubeconfig.exists():
        write_kubeconfig(run.config, run.state, list(run.hosts))
    return Outcome(version, run.applied, run.objects, kubeconfig, run.steps, undone)


def _update_and_join(run: Run, request: Request) -> None:
    """New hosts come last, so that none is ahead of the API servers, unless those are all new."""
    if run.newcomers and all(server.name in run.newcomers for server in run.cluster.control_planes):
        run.save()
        _join(run)
    update(run, request.strategy, request.restart)
    _join(run)


def _join(run: Run) -> None:
    if arriving := sorted(run.newcomers & run.hosts.keys()):
        publish_denials(run)
        revive(run, arriving)
        rescue_backends(run)
        run.newcomers -= set(arriving)


def check_versions(run: Run) -> None:
    if run.stored and run.stored.stage != "planned":
        last = run.stored.software.versions.kubernetes
        check_skew(run.config, run.cluster.versions.kubernetes, run.observed, last)
        check_containerd(run.config, run.cluster.versions.containerd, run.observed)
    for step in etcd_steps(run):
        check_etcd_flags(run.config, step.versions.etcd)
    if notice := untested_notice(run.cluster.versions):
        run.progress.warn(notice)
    if user_decides_on_anonymous(run.config):
        run.progress.warn(
            "services.kube-api.extra_args decides on anonymous access, "
            "which lbforge otherwise limits to the health paths"
        )


def require_same_members(run: Run) -> None:
    assert run.stored is not None
    before = {name: host.roles for name, host in run.stored.hosts.items()}
    changed = {name for name, host in run.state.hosts.items() if before.get(name) != host.roles}
    changed |= {name for name, host in run.stored.hosts.items() if host.etcd_in_transit}
    if changed := changed | run.newcomers:
        raise RefusedError(
            f"the file adds these hosts or changes their roles: {', '.join(sorted(changed))}",
            hint="only `lbforge up` changes a cluster's members",
        )


def _reload(run: Run) -> None:
    def reload(change: Change) -> None:
        host, process = run.hosts[change.host], change.process
        run.progress.host(host.name, f"reloading {process.name}")
        write_files(run, host, [process])
        container = run.observed[host.name].containers[process.name]
        containers.signal(host, container["Id"], process.reload_signal)
        run.applied.append(change)

    due = [change for change in run.changes(run.hosts) if change.action is Action.RELOAD]
    run_each(reload, due)
    run.look_again({change.host for change in due})


def _end_change_of_certificates(run: Run) -> None:
    keyring = run.state.keyring
    if keyring.custom and rolled_out(keyring) != keyring:
        run.save(replace(run.state, keyring=rolled_out(keyring)))
        run.copy_state()
        publish_kit(run)


def _require_everyone(run: Run) -> None:
    if skipped := run.session.fleet.unreachable:
        raise LbforgeError(
            f"skipped {', '.join(skipped)}; the other hosts match the file",
            details=dict.fromkeys(map(str, skipped.values())),
            hint="run the same command again when they are back",
        )
    if undone := [f"{c.host}: {c.process.name}" for c in run.changes(run.hosts)]:
        raise LbforgeError(
            "these do not match the file yet:", details=undone, hint="run the same command again"
        )
