"""One key below `path` names the cluster whose data is there.

A new cluster could not read another's Secrets, and a live one that was pointed at an empty etcd
would stop every pod.
"""

import base64
import json
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.cluster.observer import Observer
from lbforge.engine.effects import Effects
from lbforge.engine.phase import Phase, Problem
from lbforge.engine.steps import Task
from lbforge.errors import RefusedError
from lbforge.hosts.docker.tasks import INPUT, run_with_input
from lbforge.hosts.errors import HostError
from lbforge.hosts.host import Host
from lbforge.phases.external_etcd.checks import etcd_answers, failing_endpoints, new_urls, urls_of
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


@dataclass(frozen=True)
class Claims:
    answers: Mapping[str, _Answer]
    """By URL, what each has under the marker's key."""
    is_empty: bool = True
    """Whether the first new URL has nothing below the path."""


def path_claims(want: Desired, observer: Observer) -> Claims | None:
    """A probe. It asks only when a URL is new, so an unchanged `up` runs nothing."""
    if not want.config.services.etcd.is_external:
        return None
    seen = observer.gather(want, [etcd_answers])
    if not (new := new_urls(want, seen)) or failing_endpoints(want, seen)[0]:
        return None
    host = observer.host(_vantage(want, seen))
    if not observer.provide(want, {host.name: (want.cluster.images["etcd"],)}):
        return None
    observer.session.progress.phase("Checking the data in the external etcd")
    answers = {url: _etcdctl(want, host, url, "get", _marker(want)) for url in new}
    servers = (each.containers.get(apiserver.NAME) for each in seen.hosts.values())
    for url in sorted(
        {*etcd.external_urls(want.config), *urls_of(filter(is_running, servers))} - {*new}
    ):
        with suppress(RefusedError):  # A member that is down must not block its replacement.
            answers[url] = _etcdctl(want, host, url, "get", _marker(want))
    first_key = ("get", "--prefix", "--keys-only", "--limit=1", _prefix(want))
    is_empty = not (answers[new[0]].keys or _etcdctl(want, host, new[0], *first_key).keys)
    return Claims(answers, is_empty)


class ExternalEtcd(Phase[Task]):
    title = "the data in the external etcd"
    probes = (path_claims,)

    def check(self, want: Desired, seen: Observed) -> Iterator[Problem]:
        if claims := seen[path_claims]:
            yield from islice(_refusals(want, new_urls(want, seen), claims), 1)

    def decide(self, want: Desired, seen: Observed) -> Iterator[Task]:
        claims = seen[path_claims]
        if claims and claims.is_empty:
            yield Task(f"mark {_prefix(want)} in the external etcd as this cluster's")
        elif not claims and want.config.services.etcd.is_external and new_urls(want, seen):
            yield Task("check whose data the external etcd holds", routine=False)

    def act(self, steps: Sequence[Task], effects: Effects) -> None:
        assert steps[0].routine, "a run that may deliver images has probed by now"
        want, (first, *others) = effects.want, new_urls(effects.want, effects.seen)
        host = effects.on(_vantage(want, effects.seen)).for_one_write()
        _etcdctl(want, host, first, "put", _marker(want), want.state.cluster_id)
        for url in others:  # A proxy may tell no id, or the same one for any etcd.
            if not _etcdctl(want, host, url, "get", _marker(want)).keys:
                raise _two_etcds(want, first, url)


def _refusals(want: Desired, new: Sequence[str], claims: Claims) -> Iterator[RefusedError]:
    prefix, first = _prefix(want), new[0]
    for url in new:
        owner = claims.answers[url].keys.get(_marker(want))
        if owner == want.state.cluster_id:
            continue
        if want.state.stage != "planned":
            found = f"cluster {owner}'s" if owner else "none of this cluster's"
            yield RefusedError(
                f"etcd at {url} holds {found} data below {prefix}", hint=_check_urls(want)
            )
        elif url != first and (owner or not claims.is_empty):
            yield _two_etcds(want, first, url)
        elif not claims.is_empty:
            whose = f"lbforge cluster {owner}" if owner else "another cluster"
            yield RefusedError(
                f"etcd at {url} holds the data of {whose} below {prefix}, "
                "and a new cluster could not read its Secrets",
                hint=f"choose another services.etcd.path ({_where(want, 'path')}), or, if that "
                f"cluster is gone for good, run `etcdctl del --prefix {prefix}`",
            )
    # A copy has the marker too, and API servers on both would each see half of the writes.
    for url, answer in claims.answers.items():
        if answer.etcd_id != claims.answers[first].etcd_id:
            yield _two_etcds(want, first, url)


def _two_etcds(want: Desired, first: str, url: str) -> RefusedError:
    is_listed = url in etcd.external_urls(want.config)
    in_use = "" if is_listed else f", and API servers still run on {url}"
    return RefusedError(
        f"{first} and {url} are not members of the same etcd{in_use}", hint=_check_urls(want)
    )


def _check_urls(want: Desired) -> str:
    return f"check services.etcd.external_urls ({_where(want, 'external_urls')}); {_HOW_TO_MOVE}"


def _where(want: Desired, key: str) -> str:
    return want.config.locate(f"services.etcd.{key}")


def _prefix(want: Desired) -> str:
    return posixpath.join(str(want.config.services.etcd.path), "")


def _marker(want: Desired) -> str:
    return _prefix(want) + MARKER


def _vantage(want: Desired, seen: Observed) -> str:
    for server in want.cluster.control_planes:
        if server.name in seen.hosts:
            return server.name
    raise RefusedError("no control-plane host can be reached, to ask the external etcd from")


def _etcdctl(want: Desired, host: Host, url: str, *arguments: str) -> _Answer:
    """It speaks gRPC, as the API server will."""
    image, (ca, pair) = want.cluster.images["etcd"], etcd.external_credentials(want.config)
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
