"""`lbforge images`: the images that a cluster file asks for."""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

from lbforge.cli.options import DEFAULT_CONFIG, ConfigOption, Format, OutputOption, command_group
from lbforge.cli.output import Output, reporting
from lbforge.errors import InputError

if TYPE_CHECKING:
    from lbforge.config.model import ClusterConfig
    from lbforge.config.releases import Versions


def register(app: typer.Typer) -> None:
    group = command_group("List and build the images that a cluster runs.")
    group.command("list")(list_images)
    group.command("build")(build)
    app.add_typer(group, name="images")


def list_images(config: ConfigOption = DEFAULT_CONFIG, output: OutputOption = Format.TEXT) -> None:
    """Show the images for the cluster file, and which of them are in the cache."""
    with reporting(output) as out:
        _show(out, *_asked_for(config))


def build(config: ConfigOption = DEFAULT_CONFIG, output: OutputOption = Format.TEXT) -> None:
    """Build the images into the cache on the local Docker, so that `up` need not."""
    from lbforge.config.releases import untested_notice
    from lbforge.images.build import build_on
    from lbforge.images.catalog import image_set
    from lbforge.images.engine import local_engine

    with reporting(output) as out:
        versions, cluster = _asked_for(config)
        with local_engine() as builder:
            if builder is None:
                raise InputError(
                    "no local Docker answers at DOCKER_HOST or the default socket",
                    hint="start Docker (ssh:// is not supported here), "
                    "or let `lbforge up` build on a cluster host",
                )
            if notice := untested_notice(versions):
                out.progress.warn(notice)
            out.progress.phase("Building images")
            references = image_set(versions, cluster.images, cluster.ingress.add_ons).values()
            build_on(builder, references, versions, cluster.images, out.progress)
        _show(out, versions, cluster)


def _asked_for(path: Path) -> tuple["Versions", "ClusterConfig"]:
    from lbforge.config.loader import load_config
    from lbforge.config.releases import versions_for

    config = load_config(path)
    etcd = config.services.etcd.version
    return versions_for(config.kubernetes_version, config.images.source, etcd), config


def _show(out: Output, versions: "Versions", cluster: "ClusterConfig") -> None:
    from dataclasses import asdict

    from lbforge.images import store
    from lbforge.images.catalog import ARCHITECTURES, image_set

    images = image_set(versions, cluster.images, cluster.ingress.add_ons)
    width = max(map(len, images.values()))
    documents = []
    lines = [f"{'KIND':<10}  {'REFERENCE':<{width}}  CACHED"]
    for kind, reference in images.items():
        sizes = {arch: it.size for arch in ARCHITECTURES if (it := store.find(reference, arch))}
        cached = [{"arch": arch, "bytes": size} for arch, size in sizes.items()]
        documents.append({"kind": kind, "reference": reference, "cached": cached})
        summary = ", ".join(f"{arch} ({size / 1e6:.0f} MB)" for arch, size in sizes.items())
        lines.append(f"{kind:<10}  {reference:<{width}}  {summary or 'no'}")
    out.result({"versions": asdict(versions), "images": documents}, "\n".join(lines))
