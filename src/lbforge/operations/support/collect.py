"""What goes into a support bundle. It changes nothing in the cluster, and takes no lock."""

import platform
import tarfile
from collections.abc import Callable, Mapping
from contextlib import closing
from importlib import metadata
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from lbforge import __version__
from lbforge.config.addons import read_addons
from lbforge.config.model import ClusterConfig
from lbforge.config.paths import state_path
from lbforge.errors import InputError, LbforgeError
from lbforge.hosts import containers
from lbforge.hosts.host import Host
from lbforge.hosts.logs import LogQuery, stream_log
from lbforge.kube.client import KubeClient, Object
from lbforge.operations.access import Access
from lbforge.operations.logs import our_containers
from lbforge.operations.preview import Preview, preview_in
from lbforge.operations.session import Session, Trust, existing_state, open_session
from lbforge.operations.status import Status, status_in
from lbforge.operations.strategy import Strategy
from lbforge.operations.support.bundle import Bundle
from lbforge.operations.support.redaction import Redactor
from lbforge.operations.support.secrets import (
    STATE_SHOWN,
    hidden_environment,
    known_secrets,
    shown_settings,
)
from lbforge.parallel import run_each
from lbforge.plan.masking import masked_argument
from lbforge.progress import Progress
from lbforge.state.model import State
from lbforge.state.store import load_state, replacing, state_document

MOST_PAGES = 20
_LIBRARIES = ("cryptography", "docker", "paramiko", "pydantic", "typer")


class Reports(NamedTuple):
    """The JSON documents of these commands."""

    status: Callable[[Status], Mapping[str, object]]
    plan: Callable[[Preview], Mapping[str, object]]


def write_bundle(
    config: ClusterConfig, trust: Trust, progress: Progress, path: Path, tail: int, reports: Reports
) -> Bundle:
    if path.exists():
        raise InputError(f"{path} already exists", hint="name another file with --file")
    if not path.absolute().parent.is_dir():
        raise InputError(f"{path.parent} is not a directory")
    # Either would leave secrets unknown, and so a failure to read them stops the command.
    addons, state = _addons(config, progress), load_state(state_path(config.path))
    redactor = Redactor(known_secrets(config, state, addons))
    with replacing(path) as file, tarfile.open(fileobj=file, mode="w:gz") as archive:
        bundle = Bundle(archive, redactor)
        bundle.add_document("versions.json", _versions())
        bundle.add_document("cluster.json", shown_settings(config, addons))
        if state:
            bundle.add_document(
                "state.json", {k: v for k, v in state_document(state).items() if k in STATE_SHOWN}
            )
        with bundle.trying("hosts"), open_session(config, trust, progress) as session:
            progress.phase("Reading the hosts")
            for name, why in session.fleet.unreachable.items():
                bundle.note_missing(f"hosts/{name}", why)
            run_each(lambda host: _add_host(bundle, host, tail), session.fleet.hosts.values())
            progress.phase("Reading the cluster")
            with bundle.trying("status.json"):
                status = status_in(session, existing_state(config))
                bundle.add_document("status.json", reports.status(status))
            with bundle.trying("plan.json"):
                plan = preview_in(session, Strategy(), addons)
                bundle.add_document("plan.json", reports.plan(plan))
            if state:
                _add_kubernetes(bundle, session, state)
        bundle.add_document("missing.json", bundle.missing)
    return bundle


def _addons(config: ClusterConfig, progress: Progress) -> list[Object]:
    try:
        return read_addons(config)
    except LbforgeError:
        local = read_addons(config, fetch_urls=False)
        progress.warn("add-ons from URLs cannot be read, so the bundle and its plan leave them out")
        return local


def _versions() -> dict[str, str]:
    ours = {"lbforge": __version__, "python": platform.python_version(), "os": platform.platform()}
    return ours | {name: metadata.version(name) for name in _LIBRARIES}


def _add_host(bundle: Bundle, host: Host, tail: int) -> None:
    folder = f"hosts/{host.name}"
    bundle.add_document(f"{folder}/facts.json", host.facts)
    bundle.add_document(f"{folder}/docker.json", host.info)
    with bundle.trying(folder):
        for name, summary in our_containers(host).items():
            if found := containers.inspect(host, summary["Id"]):
                bundle.add_document(f"{folder}/{name}.json", shown_container(found))
            with bundle.trying(f"{folder}/{name}.log"):
                batches = stream_log(host, summary, LogQuery(tail=tail, timestamps=True))
                text = "".join(f"{line}\n" for batch in batches for line in batch)
                bundle.add_text(f"{folder}/{name}.log", text)


def shown_container(container: containers.Container) -> containers.Container:
    """It may be older than the file, and hold secrets that the file no longer has."""
    config = container["Config"]
    commands = {
        key: [*map(masked_argument, config.get(key) or ())] for key in ("Entrypoint", "Cmd")
    }
    config = {**config, **commands, "Env": hidden_environment(config.get("Env") or ())}
    return {key: value for key, value in container.items() if key != "Args"} | {"Config": config}


def _add_kubernetes(bundle: Bundle, session: Session, state: State) -> None:
    access = Access(session.config, session.fleet, state.keyring)
    with bundle.trying("kubernetes"), closing(access.kube) as kube:
        bundle.add_document("kubernetes/version.json", kube.get("/version"))
        for kind in ("nodes", "events"):
            bundle.add_document(f"kubernetes/{kind}.json", _listed(kube, kind))


def _listed(kube: KubeClient, kind: str) -> list[Object]:
    pages = islice(kube.pages(f"/api/v1/{kind}"), MOST_PAGES)
    items = [item for page in pages for item in page["items"] or ()]
    for item in items:
        item["metadata"].pop("managedFields", None)
    return items
