"""From command-line values to what the operations take."""

import difflib
from collections.abc import Collection
from pathlib import Path

from lbforge.cli import options as o
from lbforge.cluster.certificates.directory import CertDirectory
from lbforge.cluster.connection import Transport
from lbforge.cluster.desired.restart import Restart
from lbforge.cluster.desired.strategy import Strategy
from lbforge.cluster.transport import OverSsh
from lbforge.config.model import ClusterConfig
from lbforge.config.paths import certificates_path, earlier_certificates_path
from lbforge.errors import InputError
from lbforge.pki.rotation import NEW_REQUESTS
from lbforge.progress import Progress
from lbforge.services.components import ALIASES, CERTIFICATE_HOLDERS, NAMES


def host_name(config: ClusterConfig, given: str) -> str:
    names = {node.address: node.name for node in config.nodes} | {
        n.name: n.name for n in config.nodes
    }
    return names[_known("host", given.lower(), names)]


def transport(config: ClusterConfig, trust: o.Trust, silence: float | None = None) -> Transport:
    bastion = {"bastion", config.bastion_host.address} if config.bastion_host else set()
    accepted = (h if h in bastion else host_name(config, h) for h in trust.accept or ())
    return OverSsh(tuple(accepted), trust.strict, silence=silence)


def bundled(
    config: ClusterConfig, file: Path | None, command: str, progress: Progress
) -> ClusterConfig:
    if file is None:
        return config
    from lbforge.commands.images import with_bundle

    return with_bundle(config, file, command, progress)


def strategy(limits: o.Limits, drain: bool | None = None) -> Strategy:
    return Strategy(limits.controlplane or limits.both, limits.worker or limits.both, drain)


def restart(config: ClusterConfig, services: list[str] | None, hosts: list[str] | None) -> Restart:
    processes = (_known("service", process_name(s), NAMES) for s in services or ())
    return Restart(frozenset(processes), frozenset(host_name(config, host) for host in hosts or ()))


def process_name(service: str) -> str:
    return ALIASES.get(service, service)


def certificates(config: ClusterConfig, custom: bool, given: Path | None) -> CertDirectory | None:
    if not custom:
        if given:
            raise InputError("--cert-dir has no effect without --custom-certs")
        return None
    path = given or certificates_path(config.path)
    if not path.is_dir():
        if not given and (earlier := earlier_certificates_path(config.path)).is_dir():
            raise InputError(
                f"there is no directory {path}",
                hint=f"if {earlier.name} has this cluster's certificates, rename it to {path.name}",
            )
        raise InputError(f"there is no directory {path}", hint=NEW_REQUESTS)
    return CertDirectory(path)


def certificate_holders(services: list[str] | None) -> list[str]:
    return [
        _known("service with a certificate", process_name(s), CERTIFICATE_HOLDERS)
        for s in services or ()
    ]


def _known(kind: str, given: str, names: Collection[str]) -> str:
    if given not in names:
        near = difflib.get_close_matches(given, names, 1)
        hint = (
            f"did you mean {near[0]}?" if near else f"choose from {', '.join(sorted(names)[:20])}"
        )
        raise InputError(f"there is no {kind} named {given!r}", hint=hint)
    return given
