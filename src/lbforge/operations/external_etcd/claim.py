"""One key below `path` names the cluster whose data is there.

A new cluster could not read another's Secrets, and a live one that was pointed at an empty etcd
would stop every pod.
"""

import base64
import json
import posixpath
from contextlib import suppress

from lbforge.errors import RefusedError
from lbforge.hosts.errors import HostError
from lbforge.operations.backup.tasks import INPUT, run_with_input
from lbforge.operations.deliver import deliver
from lbforge.operations.external_etcd.checks import new_urls
from lbforge.operations.run import Run
from lbforge.services import etcd

MARKER = "lbforge-cluster-id"
ETCDCTL_SECONDS = 15


def claim_path(run: Run) -> None:
    """After the preflight. Asks only URLs that are new, so an unchanged `up` runs nothing."""
    if not run.config.services.etcd.is_external or not (urls := new_urls(run)):
        return
    run.progress.phase("Checking the data in the external etcd")
    prefix = posixpath.join(str(run.config.services.etcd.path), "")
    marker, ours = prefix + MARKER, run.state.cluster_id
    for url in urls:
        owner = next(iter(_etcdctl(run, url, "get", marker).values()), None)
        if owner == ours:
            continue
        if run.state.stage != "planned":
            found = f"cluster {owner}'s" if owner else "none of this cluster's"
            raise RefusedError(
                f"etcd at {url} holds {found} data below {prefix}",
                hint=f"check services.etcd.external_urls ({_where(run, 'external_urls')}); "
                f"to move to another etcd, copy all of the data there first, with {marker}",
            )
        if url != urls[0]:
            raise RefusedError(
                f"{urls[0]} and {url} are not members of the same etcd",
                hint=f"check services.etcd.external_urls ({_where(run, 'external_urls')})",
            )
        if owner or _etcdctl(run, url, "get", "--prefix", "--keys-only", "--limit=1", prefix):
            whose = f"lbforge cluster {owner}" if owner else "another cluster"
            raise RefusedError(
                f"etcd at {url} holds the data of {whose} below {prefix}, "
                "and a new cluster could not read its Secrets",
                hint=f"choose another services.etcd.path ({_where(run, 'path')}), or, if that "
                f"cluster is gone for good, run `etcdctl del --prefix {prefix}`",
            )
        run.check_lock()
        _etcdctl(run, url, "put", marker, ours)


def _where(run: Run, key: str) -> str:
    return run.config.locate(f"services.etcd.{key}")


def _etcdctl(run: Run, url: str, *arguments: str) -> dict[str, str]:
    """The keys in its answer, with their values. It speaks gRPC, as the API server will."""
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
                return {
                    _text(kv["key"]): _text(kv.get("value", "")) for kv in answer.get("kvs", ())
                }
    raise RefusedError(f"{host.name}: etcdctl's answer from {url} cannot be read", details=lines)


def _text(encoded: str) -> str:
    return base64.b64decode(encoded).decode(errors="replace")
