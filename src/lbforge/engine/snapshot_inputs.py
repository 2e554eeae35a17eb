"""Packing the state and the cluster file for the etcd hosts, which write the archives."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace

import pyrage

from lbforge.backup import archive, kit
from lbforge.backup.kit import Kit
from lbforge.backup.layout import SCHEDULE_FILE
from lbforge.backup.names import first_series, new_series
from lbforge.cluster.config_copy import travelling_copy
from lbforge.cluster.run import Run
from lbforge.cluster.state_copies import copy_on
from lbforge.config.model import ClusterConfig
from lbforge.hosts.docker import files
from lbforge.images.catalog import image_set
from lbforge.parallel import run_each
from lbforge.plan.diff import Observed
from lbforge.plan.versions import numbers, running_versions
from lbforge.services import apiserver, backup, etcd
from lbforge.state.model import State
from lbforge.state.store import state_text

_LIVE = f"{backup.NAME}/live"
_ON_HOST = f"{_LIVE}/{kit.FILE}"


def series_of(state: State) -> str:
    return state.snapshot_series or first_series(state.cluster_id)


def series_after_restore(base: State, observed: Mapping[str, Observed]) -> str:
    """The hosts tell whether it is in place. A drill has the same archive, and maybe state file."""
    found = set()
    for name in observed.keys() & base.hosts.keys():
        tree = observed[name].files
        if (copy := copy_on(name, tree)) and copy.cluster_id == base.cluster_id:
            found.add(series_of(copy))
        elif (held := _kit_in(tree)) and held.cluster_id == base.cluster_id:
            found.add(held.series)
    return found.pop() if len(found) == 1 else new_series()


def pack(config: ClusterConfig, state: State) -> Kit:
    recipients = config.services.etcd.backup_config.recipients
    members = {
        archive.STATE: state_text(state).encode(),
        archive.CONFIG: travelling_copy(config).encode(),
    }
    fingerprint = hashlib.sha256(b"\0".join([*members.values(), *map(str.encode, recipients)]))
    if keys := [pyrage.x25519.Recipient.from_str(recipient) for recipient in recipients]:
        members = {name: pyrage.encrypt(content, keys) for name, content in members.items()}
    kubernetes = state.software.versions.kubernetes
    digest = fingerprint.hexdigest()
    return Kit(state.cluster_id, kubernetes, recipients, members, digest, series_of(state))


def as_running(config: ClusterConfig, state: State, observed: Mapping[str, Observed]) -> State:
    """With the versions that wrote the data. The state pins an upgrade's before it starts."""
    pinned = state.software.versions
    servers = running_versions(observed, apiserver.NAME).values()
    kubernetes = min(servers, key=numbers, default=pinned.kubernetes)
    members = running_versions(observed, etcd.NAME).values()
    newest_member = max(members, key=numbers, default=pinned.etcd)
    versions = replace(pinned, kubernetes=kubernetes, etcd=newest_member)
    if versions == pinned:
        return state
    images = image_set(versions, config.images, config.ingress.add_ons)
    return replace(state, software=replace(state.software, versions=versions, images=images))


def publish_kit(run: Run) -> None:
    """Not part of the plan: it follows the state, which changes in the course of a run."""
    packed = pack(run.config, run.state) if backup.is_recurring(run.config) else None
    keepers = {member.name for member in run.cluster.etcd_members}

    def due(name: str) -> dict[str, bytes]:
        seen = run.observed[name]
        wanted = dict.fromkeys(_outdated_settings(run, name), b"")
        if packed and name in keepers:
            known = _kit_in(seen.files)
            if known is None or known.fingerprint != packed.fingerprint:
                wanted[_ON_HOST] = packed.dump()
        elif seen.files.get(_ON_HOST, (b"",))[0]:
            wanted[_ON_HOST] = b""
        return wanted

    def publish(name: str) -> None:
        run.check_lock()
        tree = {path: (content, 0o600) for path, content in stale[name].items()}
        files.write(run.hosts[name], run.cluster.paths.files, tree)

    stale = {name: wanted for name in run.hosts if (wanted := due(name))}
    run_each(publish, stale)


def _kit_in(tree: files.Tree) -> Kit | None:
    return Kit.load(tree.get(_ON_HOST, (b"",))[0])


def _outdated_settings(run: Run, name: str) -> list[str]:
    """Those of other versions hold a bucket's keys, and go once their reader has."""
    seen = run.observed[name]
    keeper = seen.containers.get(backup.NAME)
    if keeper and keeper["Config"]["Image"] != run.cluster.images["agent"]:
        return []
    current = (_ON_HOST, f"{_LIVE}/{SCHEDULE_FILE}")
    return [
        path
        for path, (content, _) in seen.files.items()
        if content and path.startswith(f"{_LIVE}/") and path not in current
    ]
