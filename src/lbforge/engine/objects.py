"""Steps that apply and delete Kubernetes objects."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from lbforge.engine.effects import Effects
from lbforge.engine.steps import ObjectChange, Step
from lbforge.kube.apply import apply_all, describe
from lbforge.kube.client import KubeClient, Object
from lbforge.kube.discovery import Discovery
from lbforge.parallel import meanwhile
from lbforge.services.addons import rbac

# Each new one costs an SSH channel and a TLS handshake.
READS_WORTH_A_CONNECTION = 10


@dataclass(frozen=True)
class Apply(ObjectChange):
    manifest: Object = field(kw_only=True, repr=False)
    is_new: bool = field(default=False, kw_only=True, compare=False)


@dataclass(frozen=True)
class Delete(ObjectChange):
    path: str = field(kw_only=True)


def applying(
    manifests: Iterable[Object], setting: str = "", new: Collection[Object] = ()
) -> list[Apply]:
    return [Apply(describe(m), manifest=m, setting=setting, is_new=m in new) for m in manifests]


def deleting(found: Mapping[str, Object], setting: str = "") -> list[Delete]:
    """`found` is by path."""
    return [
        Delete(describe(each), removal=True, path=path, setting=setting)
        for path, each in found.items()
    ]


def absent(kube: KubeClient, manifests: Sequence[Object]) -> list[Object]:
    return [manifest for manifest, live in _with_live(kube, manifests) if live is None]


def _with_live(kube: KubeClient, manifests: Sequence[Object]) -> list[tuple[Object, Object | None]]:
    paths = list(map(Discovery(kube).path_of, manifests))
    found = existing(kube, [path for path in paths if path])
    return [(m, found.get(path or "")) for m, path in zip(manifests, paths, strict=True)]


def existing(kube: KubeClient, paths: Collection[str]) -> dict[str, Object]:
    def read(share: Sequence[str]) -> dict[str, Object]:
        return {path: found for path in share if (found := kube.find(path))}

    count = min(kube.width, math.ceil(len(paths) / READS_WORTH_A_CONNECTION))
    shares = [meanwhile(partial(read, list(paths)[start::count])) for start in range(count)]
    found = {path: live for share in shares for path, live in share.result().items()}
    return {path: found[path] for path in paths if path in found}


def change_objects(effects: Effects, steps: Sequence[Step]) -> None:
    """The deletions first, so that another object can take the place of one."""
    for deletion in (step for step in steps if isinstance(step, Delete)):
        effects.kube.delete(deletion.path)
        effects.record(deletion)
    if due := [step for step in steps if isinstance(step, Apply)]:
        apply_all(effects.kube, [step.manifest for step in due])
        effects.record(*due)


def grant_rights(effects: Effects) -> None:
    """The rights of lbforge's own identities, which its processes cannot wait for."""
    # By reading alone: a webhook that is down would refuse even a dry run.
    pairs = _with_live(effects.kube, rbac.objects(effects.want.cluster))
    change_objects(effects, applying(wanted for wanted, live in pairs if not _has(live, wanted)))


def _has(live: object, wanted: object) -> bool:
    """Whether they are equal but for the fields that the API has added."""
    if isinstance(live, dict) and isinstance(wanted, dict):
        return all(_has(live.get(key), value) for key, value in wanted.items())
    if isinstance(live, list) and isinstance(wanted, list):
        return len(live) == len(wanted) and all(map(_has, live, wanted))
    return live == wanted
