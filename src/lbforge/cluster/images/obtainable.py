"""The images to list and restore with, which may be long after, and on another workstation."""

from dataclasses import replace

from lbforge.cluster.connection import Session
from lbforge.cluster.images.deliver import engines_of
from lbforge.cluster.images.digests import recorded_in
from lbforge.images.catalog import image_set
from lbforge.images.sources import at_hand
from lbforge.state.model import Software


def obtainable(session: Session, software: Software) -> Software:
    """This lbforge's images in place of pinned ones that are nowhere, and that it cannot build."""
    recorded = recorded_in(session)
    recorded.fill_in(software.digests)  # A snapshot's, where the state file has none.
    buildable = image_set(software.versions, session.config.images, session.config.ingress.add_ons)
    older = {kind: image for kind, image in software.images.items() if image != buildable.get(kind)}
    engines = engines_of(session) if older else {}
    architectures = {engine.arch for engine in engines.values()}
    replaced = {
        kind: buildable[kind]
        for kind, image in older.items()
        if kind in buildable
        and not all(at_hand(image, arch, engines, recorded) for arch in architectures)
    }
    for kind, image in replaced.items():
        session.progress.note(f"{older[kind]} is on no host and in no cache; using {image}")
    return replace(software, images=software.images | replaced)
