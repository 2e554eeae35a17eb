"""Giving the etcd hosts the state and the cluster file, for their recurring snapshots."""

from collections.abc import Iterator, Sequence

from lbforge.agent_api.version import SETTINGS_VERSION
from lbforge.backup.layout import SCHEDULE_FILE
from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed, ObservedHost
from lbforge.engine.effects import Effects
from lbforge.engine.etcd.snapshot_inputs import LIVE, ON_HOST, attachments_in, pack
from lbforge.engine.phase import Phase
from lbforge.engine.steps import Task
from lbforge.hosts.docker import files
from lbforge.parallel import run_each
from lbforge.services import backup


class SnapshotInputs(Phase[Task]):
    """They are in no host's plan: they follow the state, which changes in the course of a run."""

    title = "what snapshots hold besides the data"

    def decide(self, want: Desired, seen: Observed) -> Iterator[Task]:
        if _due(want, seen):
            yield Task("give the etcd hosts the state and the cluster file for their snapshots")

    def act(self, steps: Sequence[Task], effects: Effects) -> None:
        publish_snapshot_inputs(effects)


def publish_snapshot_inputs(effects: Effects) -> None:
    due = _due(effects.want, effects.seen)
    run_each(lambda name: effects.on(name).write(due[name]), due)


def has_present_settings(want: Desired, seen: Observed) -> bool:
    """Whether publishing would leave the backups' settings as they are."""
    held = filter(None, (attachments_in(host.files) for host in seen.hosts.values()))
    recipients = want.config.services.etcd.backup_config.recipients
    return (
        want.state.software.agent_settings == SETTINGS_VERSION
        and backup.is_recurring(want.config)
        and {tuple(each.recipients) for each in held} == {tuple(recipients)}
    )


def _due(want: Desired, seen: Observed) -> dict[str, files.Tree]:
    packed = pack(want.config, want.state) if backup.is_recurring(want.config) else None
    keepers = {member.name for member in want.cluster.etcd_members}
    due: dict[str, files.Tree] = {}
    for name, host in seen.hosts.items():
        wanted = dict.fromkeys(_outdated_settings(want, host), b"")
        if packed and name in keepers:
            known = attachments_in(host.files)
            if known is None or known.fingerprint != packed.fingerprint:
                wanted[ON_HOST] = packed.dump()
        elif host.files.get(ON_HOST, (b"",))[0]:
            wanted[ON_HOST] = b""
        if wanted:
            due[name] = {path: (content, 0o600) for path, content in wanted.items()}
    return due


def _outdated_settings(want: Desired, host: ObservedHost) -> list[str]:
    """Those of other versions hold a bucket's keys, and go once their reader has."""
    keeper = host.containers.get(backup.NAME)
    if keeper and keeper["Config"]["Image"] != want.cluster.images["agent"]:
        return []
    current = (ON_HOST, f"{LIVE}/{SCHEDULE_FILE}")
    return [
        path
        for path, (content, _) in host.files.items()
        if content and path.startswith(f"{LIVE}/") and path not in current
    ]
