"""`logs`: what one process on one host has written. It needs no state file and no API."""

import difflib
import time
from collections.abc import Generator
from dataclasses import replace
from datetime import timedelta

from lbforge.cluster.connection import Transport, open_session
from lbforge.config.model import ClusterConfig
from lbforge.errors import InputError
from lbforge.hosts.docker import containers
from lbforge.hosts.docker.logs import LogQuery, stream_log
from lbforge.hosts.host import Host
from lbforge.plan.container import CLUSTER_LABEL
from lbforge.progress import Progress


def read_log(
    config: ClusterConfig,
    transport: Transport,
    name: str,
    process: str,
    query: LogQuery,
    within: timedelta | None = None,
) -> Generator[list[str], None, None]:
    with open_session(config, transport, Progress(), only=name) as session:
        if name in session.fleet.unreachable:
            raise session.fleet.unreachable[name]
        host = session.fleet.hosts[name]
        if within is not None:
            its_time = time.time() + host.facts.clock_offset[0]
            query = replace(query, since=its_time - within.total_seconds())
        yield from stream_log(host, _container(host, process), query)


def our_containers(host: Host) -> dict[str, containers.Container]:
    found = containers.list_all(host).items()
    return {name: it for name, it in found if CLUSTER_LABEL in (it.get("Labels") or {})}


def _container(host: Host, process: str) -> containers.Container:
    ours = our_containers(host)
    if found := ours.get(process) or ours.get(f"lbforge-{process}"):
        return found
    if near := difflib.get_close_matches(process, ours, 1, cutoff=0.8):
        hint = f"did you mean {near[0]}?"
    else:
        hint = f"it has {', '.join(sorted(ours)) or 'none of the containers of lbforge'}"
    raise InputError(f"{host.name} has no service named {process!r}", hint=hint)
