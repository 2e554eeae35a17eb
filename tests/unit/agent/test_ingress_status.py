"""The writer against an API in memory, for the races and faults that a lab cannot time."""

from copy import deepcopy

import pytest

from lbforge.agent.informer import Informer
from lbforge.agent.ingress import objects
from lbforge.agent.ingress.sources import ControllerPods, PublishedService
from lbforge.agent.ingress.writer import GONE_SECONDS, REST_SECONDS, StatusWriter
from lbforge.agent.metrics import Metrics
from lbforge.kube.client import ApiError, ApiUnavailableError

OLD_ANNOTATION = "kubernetes.io/ingress.class"
DEFAULT = {"ingressclass.kubernetes.io/is-default-class": "true"}


class Api:
    def __init__(self):
        self.stored, self.events, self.patched = {}, [], []
        self.before_patch = lambda name: None
        self.is_down = False

    def put(self, resource, name, metadata=None, **body):
        old = self.stored.get((resource, name), {})
        own = {"namespace": "ns", "name": name, "uid": name}
        own["resourceVersion"] = str(len(self.events) + 1)
        new = old | body | {"metadata": old.get("metadata", {}) | own | (metadata or {})}
        self.stored[resource, name] = new
        self.events.append((resource, {"type": "MODIFIED", "object": new}))

    def remove(self, resource, name):
        self.put(resource, name)
        gone = self.stored.pop((resource, name))
        self.events[-1] = (resource, {"type": "DELETED", "object": gone})

    def set_status(self, name, entries, manager):
        fields = {"f:status": {"f:loadBalancer": {"f:ingress": {}} if entries else {}}}
        managed = {"managedFields": [{"manager": manager, "fieldsV1": fields}]}
        self.put("ingresses", name, managed, status={"loadBalancer": {"ingress": entries}})

    def status(self, name):
        return list(objects.addresses_in_status(self.stored["ingresses", name]))

    def items(self, path, **_):
        if self.is_down:
            raise ApiUnavailableError("down")
        return [o for (resource, _), o in self.stored.items() if path.endswith(f"/{resource}")]

    def pages(self, path, **_):
        yield {"metadata": {"resourceVersion": str(len(self.events))}, "items": self.items(path)}

    def watch(self, path, resourceVersion, **_):
        self.items(path)
        return [e for r, e in self.events[int(resourceVersion) :] if path.endswith(f"/{r}")]

    def get(self, path):
        if (found := self.stored.get(("ingresses", path.rpartition("/")[2]))) is None:
            raise ApiError("not found", status=404)
        return deepcopy(found)

    def patch(self, path, body, fieldManager):
        name = path.split("/")[-2]
        self.patched.append(name)
        self.before_patch(name)
        if self.get(name)["metadata"]["resourceVersion"] != body["metadata"]["resourceVersion"]:
            raise ApiError("modified", status=409)
        self.set_status(name, body["status"]["loadBalancer"]["ingress"], fieldManager)


class Site:
    def __init__(self, source=ControllerPods):
        self.api, self.now, self.leads, self.warnings = Api(), 0.0, True, []
        self.writer = StatusWriter(
            self.api,
            "web",
            source(self.api, "ns", "x"),
            Informer(self.api, objects.INGRESSES, objects.summarize_ingress),
            Informer(self.api, objects.CLASSES, objects.summarize_class),
            is_leader=lambda: self.leads,
            report=self.warnings.extend,
            metrics=Metrics(),
            clock=lambda: self.now,
        )

    def ingress(self, name, class_name="web", **metadata):
        self.api.put("ingresses", name, metadata, spec={"ingressClassName": class_name})

    def pod(self, name, ip, ready="True", phase="Running", **metadata):
        addresses = [{"type": "InternalIP", "address": ip}, {"type": "Hostname", "address": "h"}]
        self.api.put("nodes", ip, status={"addresses": addresses})
        status = {"phase": phase, "conditions": [{"type": "Ready", "status": ready}]}
        self.api.put("pods", name, metadata, spec={"nodeName": ip}, status=status)

    def step(self, seconds=0.0):
        self.now += seconds
        for informer in self.writer.informers:
            informer.follow()
        return self.writer.reconcile()


@pytest.fixture
def site():
    site = Site()
    site.ingress("a")
    site.pod("p", "192.0.2.10")
    assert site.step().ok
    assert site.api.status("a") == ["192.0.2.10"]
    return site


def test_ready_pods_give_sorted_node_addresses_once_each(site):
    site.pod("q", "192.0.2.9")
    site.pod("r", "192.0.2.9")
    site.pod("unready", "192.0.2.1", ready="False")
    site.pod("leaving", "192.0.2.2", deletionTimestamp="now")
    site.step()
    assert site.api.status("a") == ["192.0.2.9", "192.0.2.10"]


def test_a_nodes_external_address_wins(site):
    listed = [{"type": t, "address": a} for t, a in (("InternalIP", "::1"), ("ExternalIP", "::2"))]
    site.api.put("nodes", "192.0.2.10", status={"addresses": listed})
    site.step()
    assert site.api.status("a") == ["::2"]


@pytest.mark.parametrize(
    ("spec", "given", "entries"),
    [
        (
            {"type": "LoadBalancer", "externalIPs": ["192.0.2.1", "192.0.2.2"]},
            [{"hostname": "lb.example"}, {"ip": "fd00::1"}, {"ip": "192.0.2.2", "ipMode": "VIP"}],
            [
                *({"ip": ip} for ip in ("192.0.2.1", "192.0.2.2", "fd00::1")),
                {"hostname": "lb.example"},
            ],
        ),
        ({"type": "ExternalName", "externalName": "lb.example."}, [], [{"hostname": "lb.example"}]),
        ({"type": "ClusterIP", "clusterIPs": ["10.43.0.7"]}, [], [{"ip": "10.43.0.7"}]),
        ({"type": "ClusterIP", "clusterIPs": ["None"]}, [], None),
        ({"type": "LoadBalancer", "clusterIPs": ["10.43.0.7"]}, [], None),
    ],
)
def test_a_services_addresses(spec, given, entries):
    site = Site(PublishedService)
    site.ingress("a")
    site.api.put("services", "x", spec=spec, status={"loadBalancer": {"ingress": given}})
    site.step()
    status = site.api.get("a").get("status")
    assert status == (entries and {"loadBalancer": {"ingress": entries}})

    site.api.remove("services", "x")
    site.step()
    site.step(10 * GONE_SECONDS)
    assert site.api.get("a").get("status") == status


def test_which_ingresses_are_of_the_class(site):
    site.ingress("other", "other", annotations={OLD_ANNOTATION: "web"})
    site.ingress("annotated", None, annotations={OLD_ANNOTATION: "web"})
    site.ingress("annotated-other", None, annotations={OLD_ANNOTATION: "other"})
    site.ingress("classless", None)
    site.api.put("ingressclasses", "web")
    site.api.put("ingressclasses", "other", {"annotations": DEFAULT})
    site.step()
    assert site.api.patched == ["a", "annotated"]
    site.api.put("ingressclasses", "web", {"annotations": DEFAULT})
    site.step()
    assert site.api.patched == ["a", "annotated", "classless"]


def test_nothing_is_written_twice_even_while_the_cache_lags(site):
    site.writer.reconcile()
    site.step(60)
    assert (site.api.patched, site.warnings) == (["a"], [])


@pytest.mark.parametrize(("new_class", "status"), [("web", ["192.0.2.10"]), ("other", [])])
def test_a_conflict_is_judged_afresh(site, new_class, status):
    site.ingress("b")
    edits = [new_class]
    site.api.before_patch = lambda name: edits and site.ingress(name, edits.pop())
    assert site.step().ok
    assert site.api.status("b") == status


def test_a_refused_or_deleted_ingress_holds_up_no_other(site):
    def interfere(name):
        if name == "refused":
            raise ApiError("a webhook says no", status=400)
        if name == "deleted":
            site.api.remove("ingresses", name)

    for name in ("refused", "deleted", "b"):
        site.ingress(name)
    site.api.before_patch = interfere
    assert site.step() == site.step() == (False, "a webhook says no")
    assert (site.api.status("b"), site.api.patched.count("refused")) == (["192.0.2.10"], 1)
    site.api.before_patch = lambda name: None
    assert site.step(REST_SECONDS).ok
    assert site.api.status("refused") == ["192.0.2.10"]


def test_writing_stops_when_the_lease_is_lost(site):
    for number in range(50):
        site.ingress(f"i{number}")
    site.api.before_patch = lambda name: setattr(site, "leads", False)
    site.step()
    assert len(site.api.patched) < 10


@pytest.mark.parametrize("state", [{"ready": "False"}, {"deletionTimestamp": "now"}])
def test_a_pod_that_is_still_there_keeps_the_status(site, state):
    site.pod("p", "192.0.2.10", **state)
    site.step()
    site.step(10 * GONE_SECONDS)
    assert site.api.status("a") == ["192.0.2.10"]


def test_only_our_own_writing_is_cleared_once_the_last_pod_has_stayed_away(site):
    site.api.remove("pods", "p")
    site.pod("evicted", "192.0.2.10", ready="False", phase="Failed")
    site.ingress("theirs")
    site.api.set_status("theirs", [{"ip": "192.0.2.99"}], "nginx")
    site.step()
    site.step(GONE_SECONDS - 1)
    assert site.api.status("a") == ["192.0.2.10"]
    site.step(1)
    assert (site.api.status("a"), site.api.status("theirs")) == ([], ["192.0.2.99"])


def test_a_cache_that_missed_a_pod_clears_nothing(site):
    site.api.remove("pods", "p")
    site.step()
    site.pod("q", "192.0.2.10")
    site.now += GONE_SECONDS
    site.writer.reconcile()
    assert site.api.status("a") == ["192.0.2.10"]


def test_an_outage_clears_nothing_and_does_not_count_as_absence(site):
    site.api.remove("pods", "p")
    site.step()
    site.api.is_down = True
    with pytest.raises(ApiUnavailableError):
        site.writer.reconcile()
    assert not site.step(GONE_SECONDS).ok
    site.api.is_down = False
    site.step(GONE_SECONDS)
    assert site.api.status("a") == ["192.0.2.10"]


@pytest.mark.parametrize(
    ("entries", "rival"), [([{"ip": "192.0.2.99"}], "nginx"), (None, "another program")]
)
def test_a_rival_is_named_and_not_raced(site, entries, rival):
    site.api.set_status("a", entries, "nginx")
    assert not site.step().ok
    site.step(REST_SECONDS - 1)
    assert site.api.patched == ["a"]
    assert [warning.message.startswith(rival) for warning in site.warnings] == [True]
    site.step(1)
    assert site.api.status("a") == ["192.0.2.10"]


def test_a_predecessor_is_no_rival(site):
    site.ingress("b")
    site.api.set_status("b", [{"ip": "192.0.2.99"}], "nginx")
    site.api.set_status("a", None, objects.FIELD_MANAGER)
    site.writer.begin_term()
    site.step()
    assert site.api.status("a") == site.api.status("b") == ["192.0.2.10"]
    assert site.warnings == []
