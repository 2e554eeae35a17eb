"""`remove`: taking a cluster off its hosts."""

from dataclasses import replace

from lbforge.cluster import guards
from lbforge.cluster.connection import Trust, open_session
from lbforge.cluster.lock import cluster_lock
from lbforge.cluster.observe import observe
from lbforge.config.model import ClusterConfig
from lbforge.config.paths import kubeconfig_path, state_path
from lbforge.engine.erase import clean_host, holding, runs_etcd, tool_images
from lbforge.errors import LbforgeError, RefusedError
from lbforge.parallel import attempt_each
from lbforge.phases.endpoint.service import release_services
from lbforge.progress import Progress
from lbforge.state.store import save_state


def remove_cluster(
    config: ClusterConfig,
    trust: Trust,
    progress: Progress,
    *,
    cluster_id: str | None,
    break_lock: bool,
) -> list[str]:
    """Returns the hosts that were cleaned. `cluster_id` stands in for a state file that is lost."""
    with (
        open_session(config, trust, progress) as session,
        cluster_lock(session, "remove", force=break_lock) as lock,
    ):
        state = session.stored_state()
        if state and cluster_id not in (None, state.cluster_id):
            raise RefusedError(
                f"the state file is that of cluster {state.cluster_id}, not {cluster_id}"
            )
        cluster_id = state.cluster_id if state else cluster_id
        observed = observe(session, cluster_id)
        ours = holding(session, cluster_id, observed)
        if state is None and not ours:
            guards.require_state_for_hosts(session, observed)

        unlisted = sorted(state.hosts.keys() - {n.name for n in config.nodes}) if state else []
        if state and unlisted and not ours and state.stage in ("started", "formed"):
            raise RefusedError(
                f"the cluster is on {', '.join(unlisted)}, and on none of the file's hosts",
                hint="list those hosts in the file again",
            )

        images = tool_images(session, state, ours)
        release_services(config, state, cluster_id, progress)
        if state and ours:
            save_state(state_path(config.path), replace(state, stage="removing"))
        progress.phase("Removing the cluster")
        outcomes = attempt_each(
            lambda name: clean_host(session, lock.check, name, ours[name], images[name]), ours
        )
        failed = {name: o for name, o in zip(ours, outcomes, strict=True) if o}
        if failed := {**session.fleet.unreachable, **failed}:
            raise LbforgeError(
                f"the cluster is not removed from {', '.join(failed)}"
                + ("; the state file is kept" if state else ""),
                details=dict.fromkeys(map(str, failed.values())),
                hint="run `lbforge remove` again when they are back, or take them out of the file",
            )
        if config.services.etcd.is_external and ours:
            progress.warn(
                f"the data stays in the external etcd, below {config.services.etcd.path}; "
                "delete it there before you use that path again"
            )
        if keepers := [name for name, seen in ours.items() if runs_etcd(seen)]:
            progress.note(
                f"snapshots stay in {session.paths.snapshots} on {', '.join(keepers)}, and can "
                "bring the cluster back; they hold its keys and Secrets, so delete them otherwise"
            )
        if state:
            if unlisted:
                progress.warn(f"not in the file, and so not cleaned: {', '.join(unlisted)}")
            kubeconfig_path(config.path).unlink(missing_ok=True)
            state_path(config.path).unlink()
        return list(ours)
