"""Which state is a cluster file's own. With another's, `up` would erase that one's hosts."""

import base64
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lbforge.config.model import ClusterConfig, Role
from lbforge.config.paths import earlier_state_path, kubeconfig_path, state_path
from lbforge.errors import RefusedError
from lbforge.state.model import State
from lbforge.state.store import load_state


class ForeignStateError(RefusedError):
    """The state can be read, and belongs to another file or cluster."""


def own_state(config: ClusterConfig) -> State | None:
    """None if the file has none yet. Another's state in its place is refused."""
    path = state_path(config.path)
    if (state := load_state(path)) is None:
        return _under_its_earlier_name(config)
    require_no_rival(config, state)
    doubt = _doubt(config, state)
    if state.stage == "planned":
        # No host has its keys yet, and a copy of it must not give two clusters the same ones.
        return None if doubt and not _listed(config, state) else state
    if doubt:
        raise ForeignStateError(f"{path} {doubt}", hint=remedy(config))
    return state


def named_after(config: ClusterConfig, state: State) -> State:
    return replace(
        state,
        file_name=config.path.name,
        folder=state.folder or _folder(config),
        cluster_name=config.cluster_name,
    )


def remedy(config: ClusterConfig) -> str:
    return (
        f"if {config.path.name} is meant for that very cluster, run `lbforge state claim`; "
        f"if for another, give it other hosts and move {state_path(config.path).name} away"
    )


def require_no_rival(config: ClusterConfig, state: State) -> None:
    if rival := _rival(config, state, state_path(config.path)):
        raise ForeignStateError(
            f"{state_path(config.path)} belongs to {rival}, not to {config.path.name}",
            hint=f"pass --config {config.path.with_name(rival)}, "
            f"or give {config.path.name} a name that differs in more than its ending",
        )


def other_name(config: ClusterConfig, state: State) -> str | None:
    if state.cluster_name in (None, config.cluster_name):
        return None
    return (
        f"belongs to the cluster {state.cluster_name!r}, "
        f"but cluster_name ({config.locate('cluster_name')}) is {config.cluster_name!r}"
    )


def _doubt(config: ClusterConfig, state: State) -> str | None:
    """Names may change on purpose, and then the hosts stay. In a copy, the hosts change."""
    listed = _listed(config, state)
    servers = {name for name, host in state.hosts.items() if Role.CONTROLPLANE in host.roles}
    strangers = f"is of a cluster on {', '.join(sorted(servers))}, which {config.path.name} lacks"
    # A host's outer address may have changed since.
    inner = {(node.name, node.internal_address) for node in config.nodes}
    same = listed | {n for n, host in state.hosts.items() if (n, host.internal_address) in inner}
    is_shared = any(state.hosts[name].roles != (Role.WORKER,) for name in same)
    if state.file_name is None:
        return strangers if servers and not is_shared else None
    if state.file_name != config.path.name and not servers <= listed:
        return f"belongs to {state.file_name}, not to {config.path.name}"
    if state.folder != _folder(config) and not is_shared:
        return f"comes from {state.folder} and {strangers}"
    return other_name(config, state)


def _under_its_earlier_name(config: ClusterConfig) -> State | None:
    path = earlier_state_path(config.path)
    state = load_state(path) if path != state_path(config.path) else None
    if state is None or state.file_name or not _listed(config, state):
        return None
    return None if _rival(config, state, path) or _doubt(config, state) else state


def _rival(config: ClusterConfig, state: State, path: Path) -> str | None:
    """Another file in the folder that this state file serves."""
    if state.file_name:
        owners = [path.with_name(state.file_name)]
        owners = [owner for owner in owners if state_path(owner) == path and owner.exists()]
    else:
        # It names no file, but each file that ran with it has a kubeconfig with its authority.
        siblings = (file for file in path.parent.iterdir() if earlier_state_path(file) == path)
        owners = sorted(file for file in siblings if _has_kubeconfig_for(file, state))
    if not owners or any(owner.resolve() == config.path.resolve() for owner in owners):
        return None
    return owners[0].name


def _has_kubeconfig_for(file: Path, state: State) -> bool:
    with suppress(OSError):
        return base64.b64encode(state.keyring.ca().encode()) in kubeconfig_path(file).read_bytes()
    return False


def _listed(config: ClusterConfig, state: State) -> set[str]:
    """Those of the state's hosts that the file has. Names such as cp1 repeat across clusters."""
    places = {(node.address, node.port) for node in config.nodes}
    return {
        name
        for name, host in state.hosts.items()
        if (host.address, host.login.port if host.login else 22) in places
    }


def _folder(config: ClusterConfig) -> str:
    return str(config.path.parent.resolve())
