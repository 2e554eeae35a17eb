"""Asking the API at once for what the phases of a run would ask one by one.

It decides nothing. Each phase still makes its own requests, and only finds them answered.
"""

from collections.abc import Callable, Sequence
from functools import partial

from lbforge.balancer.layout import LAYOUT_PATH
from lbforge.cluster.run import Run
from lbforge.kube.apply import outdated
from lbforge.kube.client import Object
from lbforge.kube.discovery import Discovery
from lbforge.kube.nodes import nodes_by_name
from lbforge.parallel import attempt_each, meanwhile
from lbforge.phases.addons.ingress import retired_classes
from lbforge.phases.addons.manifests import wanted_objects
from lbforge.phases.denials import revoked_objects
from lbforge.phases.state_secret import SECRET_PATH
from lbforge.services.addons import metrics_server, traefik

FRESH_SECONDS = 3.0
READERS = 5


def read_ahead(run: Run, addons: Sequence[Object]) -> None:
    """Pays only if no host is to change, as the first change puts every answer in doubt."""
    if run.state.stage != "formed" or run.changes(run.hosts):
        return
    kube, check_lock = run.access.kube, run.check_lock

    def before_a_change() -> None:
        kube.forget()
        check_lock()

    run.check_lock = before_a_change
    kube.remember(FRESH_SECONDS)
    objects = [*wanted_objects(run, addons), *traefik.objects(run.cluster)]
    one_of_each_group = {manifest.get("apiVersion"): manifest for manifest in objects}.values()
    paths = (LAYOUT_PATH, *metrics_server.PATHS, *traefik.PATHS.values(), SECRET_PATH)
    reads: list[Callable[[], object]] = [
        partial(nodes_by_name, kube),
        partial(outdated, kube, objects),
        *(partial(Discovery(kube).path_of, manifest) for manifest in one_of_each_group),
        partial(retired_classes, run),
        lambda: list(revoked_objects(run)),
        *(partial(kube.find, path) for path in paths),
    ]
    # A failure is not remembered, so the phase that needs the answer meets it and reports it.
    meanwhile(lambda: attempt_each(lambda read: read(), reads, workers=READERS))
