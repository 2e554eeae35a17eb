"""The Secret in which lbforge 0.2.0 kept the state. A restore of an old snapshot brings it back."""

from lbforge.cluster.run import Run
from lbforge.pki.rotation import COMMANDS

SECRET_PATH = "/api/v1/namespaces/kube-system/secrets/lbforge-state"
_SECRET = "Secret kube-system/lbforge-state"


def pending_state_secret(run: Run) -> list[str]:
    return [f"removal of {_SECRET}"] if run.access.kube.find(SECRET_PATH) else []


def delete_state_secret(run: Run) -> None:
    if due := pending_state_secret(run):
        authorities = f"run `{COMMANDS['authorities']}`"
        if run.state.keyring.custom:
            authorities = f"replace your authority, run `{COMMANDS['tokens']}`"
        # First, so that a run that is killed cannot have deleted it without a word.
        run.progress.warn(
            f"the cluster's keys were exposed to all who could read the {_SECRET}, which is now "
            f"deleted. To make copies of it worthless, {authorities} and `{COMMANDS['encryption']}`"
        )
        run.check_lock()
        run.access.kube.delete(SECRET_PATH)
        run.objects += due
