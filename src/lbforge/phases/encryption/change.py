"""Taking a cluster through the steps from one scheme of encryption to another."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.config.model import Role
from lbforge.engine.budget import budget_problems, hosts_out_despite_repairs
from lbforge.engine.effects import Effects
from lbforge.engine.nodes import node_objects
from lbforge.engine.phase import Deferred, Phase, Problem
from lbforge.engine.runner import take_turn
from lbforge.engine.steps import ObjectChange, Step, Task, alterations
from lbforge.phases.encryption.rewrite import rewrite_all
from lbforge.phases.processes.outages import outages
from lbforge.phases.processes.repair import Repair
from lbforge.phases.processes.rollout import Processes
from lbforge.phases.snapshots.inputs import publish_snapshot_inputs
from lbforge.plan.waves import API_SERVERS
from lbforge.services import apiserver
from lbforge.services.api.encryption import FLAG


class EncryptionChange(Phase[Step]):
    """After the rollout of the present step, and once departing API servers are gone."""

    title = "the encryption of stored data"
    facts = (node_objects,)

    def check(self, want: Desired, seen: Observed) -> Iterator[Problem]:
        servers = [server.name for server in want.cluster.control_planes]
        if _is_due(want) and not seen.unreachable.keys() & servers:
            out = hosts_out_despite_repairs(seen, seen.get(node_objects) or {})
            members = [name for name in servers if name not in seen.newcomers]
            yield from map(Deferred, budget_problems(want.budget(seen), members, out))

    def decide(self, want: Desired, seen: Observed) -> Iterator[Step]:
        if not _is_due(want):
            return
        state = want.state
        yield ObjectChange(
            f"encryption of {', '.join(state.encryption.resources(state.keyring))}",
            setting="services.kube-api.secrets_encryption_config",
        )
        yield Task(
            "rewrite those objects, and roll the API servers again for each step", routine=False
        )
        yield from outages(want, seen, {API_SERVERS})

    def act(self, steps: Sequence[Step], effects: Effects) -> None:
        while not (present := effects.want.state.encryption).is_settled:
            if lagging := _lagging(effects.want, effects.seen):
                effects.progress.warn(f"the change of encryption waits for {', '.join(lagging)}")
                return
            effects.record(*alterations(steps))
            if not present.coming:
                for resource in present.resources(effects.want.state.keyring):
                    rewrite_all(effects, resource)
            title = "writing with the new" if present.coming else "dropping the old"
            effects.progress.phase(f"Changing the encryption: {title} settings")
            want, following = effects.want, present.advanced()
            want = replace(want, state=replace(want.state, encryption=following))
            effects.aim(want.at(replace(want.cluster, encryption=following)))
            # First, so that no snapshot holds data without the key to it.
            publish_snapshot_inputs(effects)
            effects.save()
            take_turn(Repair(), effects)
            take_turn(Processes(), effects)
            publish_snapshot_inputs(effects)


def _is_due(want: Desired) -> bool:
    """The first API server of a cluster writes with the file's settings from the start."""
    encryption, is_users = want.state.encryption, FLAG in want.config.services.kube_api.flags
    return bool(encryption.used) and not (encryption.is_settled or is_users)


def _lagging(want: Desired, seen: Observed) -> list[str]:
    """An etcd host counts too: it packs the keys into its snapshots."""
    needed = {node.name for node in want.config.nodes if node.role != (Role.WORKER,)}
    behind = {c.host for c in want.changes(seen, seen.hosts) if c.process.name == apiserver.NAME}
    return sorted(behind | (needed - seen.hosts.keys()))
