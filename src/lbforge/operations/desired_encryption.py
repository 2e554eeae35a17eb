"""The step of encryption that a run begins on."""

from collections.abc import Mapping
from dataclasses import replace

from lbforge.config.model import ClusterConfig
from lbforge.errors import RefusedError
from lbforge.pki.encryption import Encryption, UnsafeChangeError
from lbforge.plan.container import previous_name
from lbforge.plan.diff import Observed
from lbforge.services import apiserver
from lbforge.services.encryption import FLAG, PATH, wanted_scheme
from lbforge.state.model import State

SETTING = "services.kube-api.secrets_encryption_config"


def with_encryption(config: ClusterConfig, state: State, observed: Mapping[str, Observed]) -> State:
    """Refuses a change that could make stored data unreadable."""
    if FLAG in config.services.kube_api.flags:
        return state
    wanted = wanted_scheme(config)
    if state.stage == "planned":
        encryption = Encryption(used=()).towards(wanted)
    elif _had_users_file(observed):
        # We cannot see into that file. A server that cannot read the Secrets is rolled back.
        encryption = Encryption((wanted,))
    else:
        encryption = state.encryption.towards(wanted)
    try:
        for step in (encryption, encryption.advanced()):
            step.rules(state.keyring)
    except UnsafeChangeError as error:
        raise RefusedError(
            f"{SETTING} ({config.locate(SETTING)}) cannot change in this way: {error}",
            hint="stored data could become unreadable; the state file has the present settings, "
            "under `encryption`",
        ) from None
    return replace(state, encryption=encryption)


def _had_users_file(observed: Mapping[str, Observed]) -> bool:
    names = (previous_name(apiserver.NAME), apiserver.NAME)
    proven = (
        next((seen.containers[name] for name in names if name in seen.containers), None)
        for seen in observed.values()
    )
    commands = [server["Config"]["Cmd"] for server in proven if server]
    return bool(commands) and not any(f"--{FLAG}={PATH}" in command for command in commands)
