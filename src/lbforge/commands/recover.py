"""`state recover`: the state file and the kubeconfig, from a copy. It changes no host."""

import time
from pathlib import Path
from typing import NamedTuple

from lbforge.backup.names import stamp
from lbforge.cluster.connection import Transport, existing_state, warn_of_keys
from lbforge.cluster.kubeconfig import admin_kubeconfig, as_yaml, write_kubeconfig
from lbforge.cluster.members import former_nodes
from lbforge.cluster.store import copy_on
from lbforge.config.model import ClusterConfig, Role
from lbforge.config.paths import HostPaths, kubeconfig_path, state_path
from lbforge.errors import LbforgeError, RefusedError
from lbforge.hosts.docker import files
from lbforge.parallel import attempt_each
from lbforge.progress import Progress
from lbforge.state.copies import is_behind, newest
from lbforge.state.model import State
from lbforge.state.ownership import ForeignStateError, named_after, other_name, own_state, remedy
from lbforge.state.store import state_text, write_private


class Recovery(NamedTuple):
    state: State
    replaced: bool
    set_aside: Path | None


def recover_state(
    config: ClusterConfig, transport: Transport, progress: Progress
) -> Recovery | None:
    """None if there is no copy."""
    path, local = state_path(config.path), _readable_state(config, progress)
    copy = copy_from_hosts(config, transport, progress, local)
    if copy is None:
        return None
    if local and local.cluster_id != copy.cluster_id and local.stage != "planned":
        raise RefusedError(
            f"{path} is of cluster {local.cluster_id}, and the copy of cluster {copy.cluster_id}",
            hint="move that file away if it is the wrong one",
        )
    if local and local.cluster_id == copy.cluster_id and not is_behind(local, copy):
        recovery = Recovery(local, False, None)
    else:
        is_known = local and local.cluster_id == copy.cluster_id and local.cluster_name
        if not is_known and (doubt := other_name(config, copy)):
            raise ForeignStateError(f"the state on the hosts {doubt}", hint=remedy(config))
        copy = named_after(config, copy)
        recovery = Recovery(copy, True, _set_aside(path))
        write_private(path, state_text(copy))
    if recovery.replaced or not kubeconfig_path(config.path).exists():
        write_kubeconfig(config, recovery.state, list(recovery.state.hosts))
    return recovery


def recover_kubeconfig(config: ClusterConfig, progress: Progress) -> tuple[Path, Path | None]:
    """The file, and where the one before it went if that was different."""
    state, path = existing_state(config), kubeconfig_path(config.path)
    warn_of_keys(state, progress)
    wanted = as_yaml(admin_kubeconfig(config, state, list(state.hosts))).encode()
    try:
        same = path.read_bytes() == wanted
    except OSError:
        same = False
    kept = None if same else _set_aside(path)
    return write_kubeconfig(config, state, list(state.hosts)), kept


def _readable_state(config: ClusterConfig, progress: Progress) -> State | None:
    try:
        return own_state(config)
    except ForeignStateError:
        raise
    except RefusedError as error:
        progress.warn(error.message)
        return None


def copy_from_hosts(
    config: ClusterConfig, transport: Transport, progress: Progress, local: State | None
) -> State | None:
    live = local if local and local.stage != "planned" else None
    paths = HostPaths(live.fixed["prefix_path"] if live else config.prefix_path)
    pins = local.host_keys if local else {}
    policy = transport.host_key_policy(pins)
    # A host that the file has just taken the role from may be the only one with a copy.
    asked = tuple(node for node in config.nodes if node.role != (Role.WORKER,))
    former = [node for node in former_nodes(config, local) if Role.CONTROLPLANE in node.role]
    narrowed = config.model_copy(update={"nodes": asked})
    with transport.connect(narrowed, paths, policy, progress, former) as fleet:
        marked = [host for host in fleet.hosts.values() if host.facts.cluster_id]
        found = attempt_each(lambda h: copy_on(h.name, files.read(h, paths.files)), marked)
        failures = [*fleet.unreachable.values(), *(f for f in found if isinstance(f, LbforgeError))]
    copies = [copy for copy in found if isinstance(copy, State)]
    if len(clusters := {copy.cluster_id for copy in copies}) > 1:
        raise RefusedError(f"the hosts hold different clusters: {', '.join(sorted(clusters))}")
    if failures and not copies and not local:
        raise RefusedError(
            "no copy of the state was found, and not every host could be asked:",
            details=dict.fromkeys(map(str, failures)),
        )
    for failure in failures:
        progress.warn(f"not asked for its copy of the state: {failure.message}")
    return newest(copies)


def _set_aside(path: Path) -> Path | None:
    kept = path.with_suffix(f".before-recovery-{stamp(time.time())}{path.suffix}")
    try:
        write_private(kept, path.read_text("utf-8", "replace"))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise RefusedError(f"{path} cannot be set aside: {error.strerror}") from None
    return kept
