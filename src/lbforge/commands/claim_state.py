"""`state claim`: making a state that of a file with another name. It changes no host."""

from dataclasses import replace

from lbforge.cluster.connection import Transport
from lbforge.commands.recover import copy_from_hosts
from lbforge.config.model import ClusterConfig
from lbforge.config.paths import state_path
from lbforge.errors import RefusedError
from lbforge.progress import Progress
from lbforge.state.model import State
from lbforge.state.ownership import named_after, require_no_rival
from lbforge.state.store import load_state, state_text, write_private


def claim_state(config: ClusterConfig, transport: Transport, progress: Progress) -> State:
    """The local one, so that it works with every host dead; without one, the hosts' copy."""
    path = state_path(config.path)
    if state := load_state(path):
        require_no_rival(config, state)
    elif not (state := copy_from_hosts(config, transport, progress, None)):
        raise RefusedError(f"{path} does not exist, and the hosts hold no copy of a state")
    state = named_after(config, replace(state, folder=None))
    # Not counted as a write, or an outdated state could outrank the hosts' copies.
    write_private(path, state_text(state))
    return state
