"""`up --update-only`: workers join and leave, and all else stays as it is."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from lbforge.agent_api.version import SETTINGS_VERSION
from lbforge.cluster.run import Run
from lbforge.cluster.strategy import Strategy
from lbforge.commands.pending import pending_objects
from lbforge.config.model import ClusterConfig, Role
from lbforge.engine.nodes import MANAGED, label_nodes, settle_nodes
from lbforge.engine.repair import api_is_older, revive
from lbforge.engine.snapshot_inputs import publish_kit
from lbforge.errors import LbforgeError, RefusedError
from lbforge.kube.client import Object
from lbforge.kube.nodes import nodes_by_name
from lbforge.phases.addons.pod_images import supply_bundled_pod_images, supply_pod_image
from lbforge.phases.denials import publish_denials
from lbforge.phases.membership.departures import depart, require_none_returned
from lbforge.phases.membership.moves import survey
from lbforge.pki.keyring import Keyring
from lbforge.plan.membership import EtcdMoves
from lbforge.services.addons import traefik
from lbforge.state.model import State

_ONLY_WORKER = (Role.WORKER,)
_WITHOUT_THE_FLAG = "run `lbforge up` without --update-only"


def require_same_servers(config: ClusterConfig, stored: State) -> None:
    before = _servers({name: host.roles for name, host in stored.hosts.items()})
    after = _servers({node.name: node.role for node in config.nodes})
    changed = {name for name, _ in before ^ after}
    if changed := changed | {name for name, host in stored.hosts.items() if host.etcd_in_transit}:
        raise RefusedError(
            "--update-only leaves etcd and control-plane hosts alone, but these would join, "
            f"leave or change roles: {', '.join(sorted(changed))}",
            hint=_WITHOUT_THE_FLAG,
        )


def _servers(roles: Mapping[str, tuple[Role, ...]]) -> set[tuple[str, tuple[Role, ...]]]:
    return {(name, held) for name, held in roles.items() if held != _ONLY_WORKER}


def change_workers(run: Run, strategy: Strategy, addons: Sequence[Object]) -> list[str]:
    """What a plain `up` would still do afterwards."""
    wanted = run.cluster
    moves = survey(run, strategy, repair=False)
    nodes = nodes_by_name(run.access.kube)
    workers = [node.name for node in run.config.nodes if node.role == _ONLY_WORKER]
    # Labelling comes last, so a worker whose joining was interrupted still counts.
    due = [name for name in workers if name in run.newcomers or not _is_labelled(nodes.get(name))]
    arriving = [name for name in due if name in run.hosts]

    _keep_the_rest_as_stored(run)
    if arriving and api_is_older(run):
        raise RefusedError("an upgrade of the API servers is unfinished", hint=_WITHOUT_THE_FLAG)
    run.save()
    if arriving:
        _join(run, arriving)
    depart(run, replace(moves, etcd=EtcdMoves()), strategy)
    publish_kit(run)
    run.copy_state()
    require_none_returned(run, nodes)
    _require_arrivals(run, due)

    run.aim_at(wanted)
    return [
        *(f"{step.host}: {step.action}" for step in (*moves.etcd.evict, *moves.etcd.join)),
        *(f"{c.host}: {c.action} {c.process.name}" for c in run.changes(run.hosts)),
        *(f"apply {name}" for name in pending_objects(run, addons)),
    ]


def _join(run: Run, names: list[str]) -> None:
    publish_denials(run)
    revive(run, names)
    run.newcomers -= set(names)
    supply_bundled_pod_images(run)
    if run.config.ingress.provider == traefik.NAME and traefik.NAME in run.state.software.images:
        supply_pod_image(run, traefik.NAME, names)
    run.progress.phase("Waiting for the nodes")
    nodes = settle_nodes(run, names)
    labelled = label_nodes(run, {name: nodes[name] for name in names})
    run.objects += [f"Node {node.name}" for node in labelled]


def _is_labelled(node: Object | None) -> bool:
    return node is not None and MANAGED in node["metadata"].get("annotations", {})


def _keep_the_rest_as_stored(run: Run) -> None:
    """A new worker gets the versions that the cluster has, and the file's are not pinned."""
    assert run.stored is not None
    if _changes_certificates(run.stored.keyring, run.state.keyring):
        raise RefusedError("this run would change the certificates", hint=_WITHOUT_THE_FLAG)
    if run.stored.software.agent_settings != SETTINGS_VERSION:
        raise RefusedError("the cluster's agents are from another lbforge", hint=_WITHOUT_THE_FLAG)
    run.state = replace(run.stored, hosts=run.state.hosts, uncleaned=run.state.uncleaned)
    # The user's authority may have signed for the new workers.
    run.state = replace(run.state, keyring=run.cluster.keyring, admissions=run.cluster.admissions)
    pinned = run.stored.software
    images = {**run.cluster.images, **pinned.images}
    run.aim_at(replace(run.cluster, versions=pinned.versions, images=images))


def _changes_certificates(old: Keyring, new: Keyring) -> bool:
    """Apart from the supplied ones of workers that join or leave."""
    return replace(old, supplied=new.supplied | old.supplied) != replace(
        new, supplied=old.supplied | new.supplied
    )


def _require_arrivals(run: Run, due: list[str]) -> None:
    unreachable = run.session.fleet.unreachable
    if skipped := [name for name in due if name in unreachable]:
        raise LbforgeError(
            f"{', '.join(skipped)} did not join",
            details=dict.fromkeys(str(unreachable[name]) for name in skipped),
            hint="run the same command again when they can be reached",
        )
    for reason in unreachable.values():
        run.progress.warn(reason.message)
