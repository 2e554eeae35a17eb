"""Storing objects anew, so that they get the key that writes now."""

from collections.abc import Iterator
from urllib.parse import quote

from lbforge.engine.api_wait import wait_on_api
from lbforge.engine.effects import Effects
from lbforge.kube.client import ApiError, KubeClient, Object
from lbforge.parallel import run_each


def rewrite_all(effects: Effects, resource: str) -> None:
    """The API server stores anew what it has read with an old key, even after an empty patch."""
    kube = effects.kube
    paths = list(_paths(kube, resource))
    what = "Secret(s)" if resource == "secrets" else resource
    effects.progress.phase(f"Rewriting {len(paths)} {what}")

    def rewrite(path: str) -> None:
        def patch() -> None:
            try:
                kube.patch(path, {})
            except ApiError as error:
                if error.status != 404:
                    raise

        wait_on_api(
            patch,
            seconds=effects.timeouts.cluster_ready,
            key="cluster_ready",
            failure=f"{path} was not rewritten",
        )

    run_each(rewrite, paths, workers=4)


def _paths(kube: KubeClient, resource: str) -> Iterator[str]:
    """Of each object of `secrets` or `widgets.example.com`. None, if there is no such resource."""
    plural, _, group = resource.partition(".")
    roots = ["/api/v1"]
    if group:
        versions = (kube.find(f"/apis/{group}") or {}).get("versions", ())
        roots = [f"/apis/{version['groupVersion']}" for version in versions]
    for root in roots:
        if any(found["name"] == plural for found in kube.get(root)["resources"]):
            for page in kube.pages(f"{root}/{plural}", limit=100):
                yield from (_path(root, plural, item["metadata"]) for item in page["items"] or ())
            return


def _path(root: str, plural: str, metadata: Object) -> str:
    within = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
    return f"{root}{within}/{plural}/{quote(metadata['name'], safe=':')}"
