"""The Secret in which lbforge 0.2.0 kept the state. A restore of an old snapshot brings it back."""

from collections.abc import Iterator, Sequence

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.cluster.observer import Observer
from lbforge.engine.effects import Effects
from lbforge.engine.objects import Delete, change_objects
from lbforge.engine.phase import Phase
from lbforge.pki.rotation import COMMANDS

SECRET_PATH = "/api/v1/namespaces/kube-system/secrets/lbforge-state"
_SECRET = "Secret kube-system/lbforge-state"


def has_state_secret(want: Desired, observer: Observer) -> bool:
    return not observer.seen.is_new and observer.kube.find(SECRET_PATH) is not None


class StateSecret(Phase[Delete]):
    title = "the Secret with the state"
    facts = (has_state_secret,)

    def decide(self, want: Desired, seen: Observed) -> Iterator[Delete]:
        if seen[has_state_secret]:
            yield Delete(_SECRET, removal=True, path=SECRET_PATH)

    def act(self, steps: Sequence[Delete], effects: Effects) -> None:
        authorities = f"run `{COMMANDS['authorities']}`"
        if effects.want.state.keyring.custom:
            authorities = f"replace your authority, run `{COMMANDS['tokens']}`"
        # First, so that a run that is killed cannot have deleted it without a word.
        effects.progress.warn(
            f"the cluster's keys were exposed to all who could read the {_SECRET}, which is now "
            f"deleted. To make copies of it worthless, {authorities} and `{COMMANDS['encryption']}`"
        )
        change_objects(effects, steps)
