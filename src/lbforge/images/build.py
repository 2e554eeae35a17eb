"""Builds images on a Docker engine and keeps them in the workstation's cache."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

import certifi
import docker

from lbforge.config.model import Images
from lbforge.config.releases import Versions
from lbforge.errors import InputError, LbforgeError
from lbforge.hosts.docker.tarstream import tar_stream
from lbforge.images import engine, store
from lbforge.images.binaries.programs import fetch_programs
from lbforge.images.catalog import Recipe, recipes
from lbforge.images.copying import copy_trusted
from lbforge.images.engine import Engine
from lbforge.images.store import CachedImage
from lbforge.parallel import run_each
from lbforge.progress import Progress

# One image can wait for apt while another is packed, well within sshd's ten sessions.
_AT_ONCE = 3
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")


def build_images(
    references: Iterable[str],
    api: docker.APIClient,
    versions: Versions,
    settings: Images,
    progress: Progress,
) -> None:
    """Build into the cache those of the images that it lacks for this engine's architecture."""
    build_on(engine.describe("the builder", api), references, versions, settings, progress)


def build_on(
    builder: Engine,
    references: Iterable[str],
    versions: Versions,
    settings: Images,
    progress: Progress,
) -> list[CachedImage]:
    known = recipes(versions, settings)
    cached = {ref: store.find(ref, builder.arch, verify=True) for ref in references}
    lacking = sorted(reference for reference, image in cached.items() if not image)
    unbuilt = [reference for reference in lacking if reference not in builder.images]
    if unknown := [reference for reference in unbuilt if reference not in known]:
        raise LbforgeError(
            f"cannot build {', '.join(unknown)} for {builder.arch}: "
            "another version of lbforge, or other `images` settings, made it",
            hint="bring back a host that has it, use the lbforge and settings that built it, "
            "or move to this lbforge's images with `lbforge upgrade`",
        )
    if unbuilt and "@" in urlsplit(settings.apt_mirror or "").netloc:
        raise InputError(
            "images.apt_mirror holds a login, which Docker would record in every image's history",
            hint="use a proxy that logs in (http_proxy), or an images.base that has the packages",
        )
    programs = {
        reference: _fetch(known[reference], builder.arch, settings, progress)
        for reference in unbuilt
    }
    needs_base = any(known[reference].has_base for reference in unbuilt)
    if needs_base and not engine.has_image(builder, settings.base):
        progress.note(f"pulling {settings.base} on {builder.name}")
        engine.pull(builder, settings.base)

    def make(reference: str) -> CachedImage:
        if reference in unbuilt:
            progress.note(f"building {reference} for {builder.arch} on {builder.name}")
            _build(builder, known[reference], programs[reference], settings)
        if reference in known and not known[reference].has_base:
            _check_version(builder, known[reference])
        return copy_trusted(builder, reference, progress)

    return [*filter(None, cached.values()), *run_each(make, lacking, workers=_AT_ONCE)]


def _fetch(recipe: Recipe, arch: str, settings: Images, progress: Progress) -> dict[str, Path]:
    return {
        f"fetched/{place}": file
        for product, version in recipe.fetched.items()
        for place, file in fetch_programs(product, version, arch, settings, progress).items()
    }


def _build(builder: Engine, recipe: Recipe, programs: dict[str, Path], settings: Images) -> None:
    arguments = {**recipe.arguments, "TAG": recipe.tag}
    if settings.apt_mirror:
        arguments["APT_MIRROR"] = settings.apt_mirror
    # Docker keeps these out of the image's history. apt reads them in lower case only.
    for name in _PROXY_VARIABLES:
        if value := os.environ.get(name) or os.environ.get(name.upper()):
            arguments[name] = value
    # COPY needs its source to exist, also when Debian supplies every program.
    context: dict[str, bytes | Path] = {"fetched/usr/share/lbforge/versions": b""}
    context |= recipe.files
    context |= programs
    if not recipe.has_base:
        context["fetched/etc/ssl/certs/ca-certificates.crt"] = Path(certifi.where())
    engine.build(builder, recipe.reference, tar_stream(context), arguments)


def _check_version(builder: Engine, recipe: Recipe) -> None:
    """From outside, as an image with no base has no shell. One that fails is not left behind."""
    wanted = recipe.fetched[recipe.kind]
    try:
        output = engine.output_of(builder, recipe.reference, ["version"])
        if re.findall(r"\d+\.\d+\.\d+", output)[:1] != [wanted]:
            raise LbforgeError(
                f"{builder.name}: cannot build {recipe.reference}: "
                f"the program is not a static {recipe.kind} {wanted} for {builder.arch}",
                details=output.splitlines()[:5],
            )
    except LbforgeError:
        engine.remove(builder, recipe.reference)
        raise
