"""Taking a cluster through the steps from one scheme of encryption to another."""

from dataclasses import replace

from lbforge.cluster.run import Run
from lbforge.cluster.strategy import Strategy
from lbforge.config.model import Role
from lbforge.engine.snapshot_inputs import publish_kit
from lbforge.phases.encryption.rewrite import rewrite_all
from lbforge.phases.processes import update
from lbforge.services import apiserver
from lbforge.services.api.encryption import FLAG


def pending_encryption(run: Run) -> list[str]:
    """What `settle_encryption` would change."""
    if run.state.encryption.is_settled or FLAG in run.config.services.kube_api.flags:
        return []
    return [f"encryption of {', '.join(run.state.encryption.resources(run.state.keyring))}"]


def settle_encryption(run: Run, strategy: Strategy) -> list[str]:
    """After the rollout of the present step, and once departing API servers are gone."""
    due = pending_encryption(run)
    while due and not (present := run.state.encryption).is_settled:
        if lagging := _lagging(run):
            run.progress.warn(f"the change of encryption waits for {', '.join(lagging)}")
            return []
        if not present.coming:
            for resource in present.resources(run.state.keyring):
                rewrite_all(run, resource)
        following = present.advanced()
        title = "writing with the new" if present.coming else "dropping the old"
        run.progress.phase(f"Changing the encryption: {title} settings")
        run.state = replace(run.state, encryption=following)
        # First, so that no snapshot holds data without the key to it.
        publish_kit(run)
        run.save()
        run.aim_at(replace(run.cluster, encryption=following))
        update(run, strategy, None)
        publish_kit(run)
    return due


def _lagging(run: Run) -> list[str]:
    """An etcd host counts too: it packs the keys into its snapshots."""
    needed = {node.name for node in run.config.nodes if node.role != (Role.WORKER,)}
    behind = {c.host for c in run.changes(run.hosts) if c.process.name == apiserver.NAME}
    return sorted(behind | (needed - run.hosts.keys()))
