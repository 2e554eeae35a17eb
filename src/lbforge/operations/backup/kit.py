"""Packing the state and the cluster file for the etcd hosts, which write the archives."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace

import pyrage

from lbforge.backup import archive, kit
from lbforge.backup.kit import Kit
from lbforge.config.model import ClusterConfig
from lbforge.config.releases import versions_for
from lbforge.hosts import files
from lbforge.images.catalog import image_set
from lbforge.operations.run import Run
from lbforge.parallel import run_each
from lbforge.plan.diff import Observed
from lbforge.plan.masking import masked_value
from lbforge.plan.versions import numbers, running_versions
from lbforge.services import apiserver, backup, etcd
from lbforge.state.model import State
from lbforge.state.store import state_text

_ON_HOST = f"{backup.NAME}/live/{kit.FILE}"
# They open doors outside the cluster, so they stay on the workstation.
_LEFT_OUT = {
    "nodes": {"__all__": {"ssh_key"}},
    "bastion_host": {"ssh_key"},
    "services": {"etcd": {"backup_config": {"s3backupconfig": {"access_key", "secret_key"}}}},
}


def pack(config: ClusterConfig, state: State) -> Kit:
    recipients = list(config.services.etcd.backup_config.encrypt_to)
    members = {
        archive.STATE: state_text(state).encode(),
        archive.CONFIG: _travelling(config).encode(),
    }
    fingerprint = hashlib.sha256(b"\0".join([*members.values(), *map(str.encode, recipients)]))
    if keys := [pyrage.x25519.Recipient.from_str(recipient) for recipient in recipients]:
        members = {name: pyrage.encrypt(content, keys) for name, content in members.items()}
    kubernetes = state.software.versions.kubernetes
    return Kit(state.cluster_id, kubernetes, recipients, members, fingerprint.hexdigest())


def _travelling(config: ClusterConfig) -> str:
    """From the model and not the text, whose comments and anchors may hold anything."""
    settings = config.model_dump(
        mode="json",
        by_alias=True,
        exclude_defaults=True,
        exclude=_LEFT_OUT,  # type: ignore[arg-type]
    )
    for key in settings.keys() & {"images", "addons_include"}:
        settings[key] = _without_logins(settings[key])
    return json.dumps(settings, indent=2) + "\n"


def _without_logins(urls: dict[str, str] | list[str]) -> object:
    if isinstance(urls, dict):
        return {key: masked_value("", url) for key, url in urls.items()}
    return [masked_value("", url) for url in urls]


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
    return state.but(software=state.software.but(versions=versions, images=images))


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
