"""A metrics-server from elsewhere is not lbforge's to change."""

from types import SimpleNamespace

import pytest

from lbforge.errors import LbforgeError
from lbforge.phases.addons.manifests import pending_addons
from lbforge.services.addons import metrics_server, pods
from tests.unit.plan.clusters import make_cluster


def pending(monkeypatch, provider, labels):
    monkeypatch.setattr("lbforge.phases.addons.manifests.outdated", lambda *_: [])
    found = {"kind": "APIService", "metadata": {"name": "v1beta1.metrics.k8s.io", "labels": labels}}
    kube = SimpleNamespace(find={metrics_server.API_SERVICE: found}.get)
    cluster = make_cluster(monitoring={"provider": provider})
    run = SimpleNamespace(config=cluster.config, cluster=cluster, access=SimpleNamespace(kube=kube))
    return pending_addons(run, [])


def test_only_our_own_is_removed(monkeypatch):
    assert pending(monkeypatch, "none", {}) == []
    assert pending(monkeypatch, "none", {pods.OWNER_LABEL: "metrics-server"}) == [
        "removal of APIService v1beta1.metrics.k8s.io"
    ]


def test_another_is_not_taken_over(monkeypatch):
    with pytest.raises(LbforgeError, match="not lbforge's"):
        pending(monkeypatch, "metrics-server", {})
