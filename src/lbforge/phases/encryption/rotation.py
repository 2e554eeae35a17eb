"""What each step of a rotation needs before and after its rollout."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.engine.effects import Effects
from lbforge.engine.phase import Phase
from lbforge.engine.steps import Task
from lbforge.phases.encryption.rewrite import rewrite_all
from lbforge.phases.encryption.tokens import renew_tokens
from lbforge.pki.keyring import Rotation


class SaveKeys(Phase[Task]):
    """First, so that a rotation that is interrupted goes on with the same keys."""

    title = "the new keys"

    def decide(self, want: Desired, seen: Observed) -> Iterator[Task]:
        if seen.stored and seen.stored.keyring != want.state.keyring:
            yield Task("save the new keys")

    def act(self, steps: Sequence[Task], effects: Effects) -> None:
        keyring = effects.want.state.keyring
        effects.amend(lambda state: replace(state, keyring=keyring))


class RenewTokens(Phase[Task]):
    title = "service-account tokens"

    def decide(self, want: Desired, seen: Observed) -> Iterator[Task]:
        keyring = want.state.keyring
        if keyring.rotation and keyring.rotation.step == 2 and keyring.other_service_account_key:
            yield Task("replace the tokens that the old key signed", routine=False)

    def act(self, steps: Sequence[Task], effects: Effects) -> None:
        renew_tokens(effects, effects.want.state.keyring.other_service_account_key)


class RewriteSecrets(Phase[Task]):
    title = "Secrets under the old key"

    def decide(self, want: Desired, seen: Observed) -> Iterator[Task]:
        if want.state.keyring.rotation == Rotation("encryption", 2):
            yield Task("rewrite every Secret with the new key", routine=False)

    def act(self, steps: Sequence[Task], effects: Effects) -> None:
        rewrite_all(effects, "secrets")
