"""Writing the administrator's kubeconfig beside the cluster file."""

from collections.abc import Iterator, Sequence

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.kubeconfig import UNSIGNED, admin_pair, write_kubeconfig
from lbforge.cluster.observed import Observed
from lbforge.config.paths import kubeconfig_path
from lbforge.engine.effects import Effects
from lbforge.engine.phase import Caution, Phase, Problem
from lbforge.engine.steps import Task
from lbforge.pki.rotation import NEW_REQUESTS


class Kubeconfig(Phase[Task]):
    title = "the kubeconfig"

    def check(self, want: Desired, seen: Observed) -> Iterator[Problem]:
        if not admin_pair(want.state):
            yield Caution(f"{UNSIGNED}; for a kubeconfig, {NEW_REQUESTS}")

    def decide(self, want: Desired, seen: Observed) -> Iterator[Task]:
        yield Task("write the kubeconfig")

    def act(self, steps: Sequence[Task], effects: Effects) -> None:
        want = effects.want
        if want.only is None or not kubeconfig_path(want.config.path).exists():
            write_kubeconfig(want.config, want.state, list(effects.seen.hosts))
