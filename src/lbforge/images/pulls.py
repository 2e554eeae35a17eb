"""A host's Docker pulling from the cluster file's registries."""

import re
from collections.abc import Sequence

from lbforge.config.image_names import ImageName, image_name
from lbforge.config.sections.registries import Registry, sources_of
from lbforge.errors import LbforgeError, RefusedError
from lbforge.hosts.docker import containers
from lbforge.hosts.docker.tarstream import tar_stream
from lbforge.hosts.errors import HostError
from lbforge.hosts.host import Host
from lbforge.images import engine
from lbforge.images.engine import Engine

# Docker reads it at each pull. `remove` knows the file's name too.
_AUTHORITIES, _OURS = "/etc/docker/certs.d", "lbforge.crt"


def pull_as(host: Host, docker: Engine, source: Registry, reference: str) -> None:
    """The source's copy of the image, which the host then also knows as `reference`."""
    wanted = image_name(reference)
    copy = source.url.holding(wanted)
    if source.custom_ca:
        _trust(host, docker, source.url.host, source.custom_ca)
    engine.pull_with(docker, copy, source.login)
    if copy != wanted:
        engine.tag(docker, str(copy), wanted)


def pull_named(host: Host, docker: Engine, registries: Sequence[Registry], reference: str) -> None:
    name, failures = image_name(reference), []
    for source in _usable(sources_of(registries, name), name):
        try:
            return pull_as(host, docker, source, reference)
        except HostError:
            raise
        except LbforgeError as error:
            failures.append(error.message.removeprefix(f"{host.name}: "))
    raise LbforgeError(
        f"{host.name} cannot get {reference}:",
        details=failures,
        hint="check system_images, and the registry's login and custom_ca in private_registries; "
        "a proxy or an http:// registry must be set in Docker's own daemon.json",
    )


def require_program(docker: Engine, image: str, command: list[str], version: str) -> None:
    """Whatever its tag says: flags, skew and etcd's steps all follow from the version."""
    output = engine.output_of(docker, image, command[1:], program=command[0])
    found = re.findall(r"\d+\.\d+\.\d+", output)[:1]
    if not found:
        raise RefusedError(f"{command[0]} does not run in {image}", details=output.splitlines()[:5])
    if found[0] != version.removeprefix("v"):
        key = "kubernetes_version" if command[0].startswith("kube") else "services.etcd.version"
        raise RefusedError(
            f"{image} on {docker.name} holds {command[0]} {found[0]}, not {version}",
            hint=f"name another image in system_images, or set {key} to match",
        )


def _usable(sources: list[Registry], name: ImageName) -> list[Registry]:
    """Docker cannot give a mirror's copy a name with a digest."""
    return sources[-1:] if name.digest else sources


def _trust(host: Host, docker: Engine, registry: str, certificates: str) -> None:
    with containers.mounting(host, f"{_AUTHORITIES}:/mnt") as window:
        archive = tar_stream({f"{registry}/{_OURS}": certificates.encode()}, mode=0o644)
        engine.copy_into(docker, window, "/mnt", archive)
