"""Packing the state and the cluster file for the etcd hosts, which write the archives."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace

import pyrage

from lbforge.backup import archive, kit
from lbforge.backup.kit import Kit
from lbforge.config.model import ClusterConfig
from lbforge.config.releases import versions_for
from lbforge.hosts import files
from lbforge.images.catalog import image_set
from lbforge.operations.backup.file_copy import travelling_copy
from lbforge.operations.run import Run
from lbforge.parallel import run_each
from lbforge.plan.diff import Observed
from lbforge.plan.versions import numbers, running_versions
from lbforge.services import apiserver, backup, etcd
from lbforge.state.model import State
from lbforge.state.store import state_text

_ON_HOST = f"{backup.NAME}/live/{kit.FILE}"


def pack(config: ClusterConfig, state: State) -> Kit:
    recipients = list(config.services.etcd.backup_config.encrypt_to)
    members = {
        archive.STATE: state_text(state).encode(),
        archive.CONFIG: travelling_copy(config).encode(),
    }
    fingerprint = hashlib.sha256(b"\0".join([*members.values(), *map(str.encode, recipients)]))
    if keys := [pyrage.x25519.Recipient.from_str(recipient) for recipient in recipients]:
        members = {name: pyrage.encrypt(content, keys) for name, content in members.items()}
    kubernetes = state.software.versions.kubernetes
    return Kit(state.cluster_id, kubernetes, recipients, members, fingerprint.hexdigest())


def as_running(config: ClusterConfig, state: State, observed: Mapping[str, Observed]) -> State:
    """With the versions that wrote the data. The state pins an upgrade's before it starts."""
    pinned = state.software.versions
    servers = running_versions(observed, apiserver.NAME).values()
    kubernetes = min(servers, key=numbers, default=pinned.kubernetes)
    members = running_versions(observed, etcd.NAME).values()
    versions = replace(pinned, etcd=max(members, key=numbers, default=pinned.etcd))
    if kubernetes != pinned.kubernetes:
        versions = versions_for(kubernetes, state.software.source, versions.etcd)
    if versions == pinned:
        return state
    images = image_set(versions, config.images, config.ingress.add_ons)
    return replace(state, software=replace(state.software, versions=versions, images=images))


def publish_kit(run: Run) -> None:
    """Not part of the plan: it follows the state, which changes in the course of a run."""
    packed = pack(run.config, run.state) if backup.is_recurring(run.config) else None

    def is_stale(name: str) -> bool:
        present = run.observed[name].files.get(_ON_HOST, (b"",))[0]
        if packed is None or name not in keepers:
            return bool(present)
        known = Kit.load(present)
        return known is None or known.fingerprint != packed.fingerprint

    def publish(name: str) -> None:
        run.check_lock()
        content = packed.dump() if packed and name in keepers else b""
        files.write(run.hosts[name], run.cluster.paths.files, {_ON_HOST: (content, 0o600)})

    keepers = {member.name for member in run.cluster.etcd_members}
    run_each(publish, filter(is_stale, run.hosts))
