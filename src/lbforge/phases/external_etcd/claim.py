"""One key below `path` names the cluster whose data is there.

A new cluster could not read another's Secrets, and a live one that was pointed at an empty etcd
would stop every pod.
"""

import base64
import json
import posixpath
from contextlib import suppress
from typing import NamedTuple

from lbforge.cluster.deliver import deliver
from lbforge.cluster.run import Run
from lbforge.errors import RefusedError
from lbforge.hosts.docker.tasks import INPUT, run_with_input
from lbforge.hosts.errors import HostError
from lbforge.phases.external_etcd.checks import new_urls, urls_of
from lbforge.plan.diff import is_running
from lbforge.services import apiserver, etcd

MARKER = "lbforge-cluster-id"
ETCDCTL_SECONDS = 15
_HOW_TO_MOVE = (
    "to move to another etcd, add and remove members, or stop every API server before you take "
    "the snapshot, and then list only the new etcd's URLs"
)


class _Answer(NamedTuple):
    etcd_id: int | None
    """The same from all members, and another from a restored snapshot."""
    keys: dict[str, str]


def claim_path(run: Run) -> None:
    """After the preflight. Asks only when a URL is new, so an unchanged `up` runs nothing."""
    if not run.config.services.etcd.is_external or not (urls := new_urls(run)):
        return
    run.progress.phase("Checking the data in the external etcd")
    prefix = posixpath.join(str(run.config.services.etcd.path), "")
    marker, ours = prefix + MARKER, run.state.cluster_id
    etcd_ids = {}
    for url in urls:
        etcd_ids[url], keys = _etcdctl(run, url, "get", marker)
        owner = keys.get(marker)
        if owner == ours:
            continue
        if run.state.stage != "planned":
            found = f"cluster {owner}'s" if owner else "none of this cluster's"
            raise RefusedError(
                f"etcd at {url} holds {found} data below {prefix}",
                hint=f"check services.etcd.external_urls ({_where(run, 'external_urls')}); "
                + _HOW_TO_MOVE,
            )
        if url != urls[0]:
            raise RefusedError(
                f"{urls[0]} and {url} are not members of the same etcd",
                hint=f"check services.etcd.external_urls ({_where(run, 'external_urls')})",
            )
        if owner or _etcdctl(run, url, "get", "--prefix", "--keys-only", "--limit=1", prefix).keys:
            whose = f"lbforge cluster {owner}" if owner else "another cluster"
            raise RefusedError(
                f"etcd at {url} holds the data of {whose} below {prefix}, "
                "and a new cluster could not read its Secrets",
                hint=f"choose another services.etcd.path ({_where(run, 'path')}), or, if that "
                f"cluster is gone for good, run `etcdctl del --prefix {prefix}`",
            )
        run.check_lock()
        _etcdctl(run, url, "put", marker, ours)
    _require_one_etcd(run, marker, etcd_ids)


def _require_one_etcd(run: Run, marker: str, new: dict[str, int | None]) -> None:
    """A copy has the marker too, and API servers on both would each see half of the writes."""
    listed, etcd_ids = etcd.external_urls(run.config), dict(new)
    servers = (seen.containers.get(apiserver.NAME) for seen in run.observed.values())
    for url in sorted({*listed, *urls_of(filter(is_running, servers))} - new.keys()):
        with suppress(RefusedError):  # A member that is down must not block its replacement.
            etcd_ids[url] = _etcdctl(run, url, "get", marker).etcd_id
    first, *others = etcd_ids
    for url in others:
        if etcd_ids[url] != etcd_ids[first]:
            in_use = "" if url in listed else f", and API servers still run on {url}"
            raise RefusedError(
                f"{first} and {url} are not members of the same etcd{in_use}",
                hint=f"check services.etcd.external_urls ({_where(run, 'external_urls')}); "
                + _HOW_TO_MOVE,
            )


def _where(run: Run, key: str) -> str:
    return run.config.locate(f"services.etcd.{key}")


def _etcdctl(run: Run, url: str, *arguments: str) -> _Answer:
    """It speaks gRPC, as the API server will."""
    host = next(
        (run.hosts[s.name] for s in run.cluster.control_planes if s.name in run.hosts), None
    )
    if host is None:
        raise RefusedError("no control-plane host can be reached, to ask the external etcd from")
    image, (ca, pair) = run.cluster.images["etcd"], etcd.external_credentials(run.config)
    deliver(run.session, run.cluster.versions, {host.name: (image,)})
    files = {"cacert": ca.encode(), "cert": pair.certificate.encode(), "key": pair.key.encode()}
    command = [
        *("etcdctl", f"--endpoints={url}", f"--command-timeout={ETCDCTL_SECONDS}s"),
        *("--write-out=json", *(f"--{name}={INPUT}/{name}" for name in files), *arguments),
    ]
    action = f"{arguments[0]} a key in etcd at {url}"
    try:
        lines = run_with_input(host, action, image, command, [], files, 2 * ETCDCTL_SECONDS)
    except HostError as error:
        raise RefusedError(
            error.message,
            details=error.details[-2:],
            hint="the user of services.etcd.cert must be able to read and write below `path`",
        ) from None
    for line in reversed(lines):
        with suppress(ValueError):
            if "header" in (answer := json.loads(line)):
                keys = {_text(k["key"]): _text(k.get("value", "")) for k in answer.get("kvs", ())}
                return _Answer(answer["header"].get("cluster_id"), keys)
    raise RefusedError(f"{host.name}: etcdctl's answer from {url} cannot be read", details=lines)


def _text(encoded: str) -> str:
    return base64.b64decode(encoded).decode(errors="replace")
