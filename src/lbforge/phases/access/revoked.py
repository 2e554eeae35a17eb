"""Deleting what still gives revoked users their roles, as after a restore."""

from collections.abc import Sequence

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.cluster.observer import Observer
from lbforge.engine.effects import Effects
from lbforge.engine.objects import Delete, change_objects, deleting, existing
from lbforge.engine.phase import Phase
from lbforge.kube.client import Object
from lbforge.services.api import access


def revoked_objects(want: Desired, observer: Observer) -> dict[str, Object]:
    """A fact, by path."""
    revoked = (grant for grant in want.state.admissions.grants if grant.revoked)
    manifests = {path: each for grant in revoked for path, each in access.objects(grant).items()}
    return {path: manifests[path] for path in existing(observer.kube, manifests)}


class RevokedAccess(Phase[Delete]):
    title = "the roles of revoked users"
    facts = (revoked_objects,)

    def decide(self, want: Desired, seen: Observed) -> list[Delete]:
        return deleting(seen[revoked_objects])

    def act(self, steps: Sequence[Delete], effects: Effects) -> None:
        change_objects(effects, steps)
