"""The races and refusals that a lab cannot be made to show."""

import copy

import pytest

from lbforge.agent.addresses.plan import Objects
from lbforge.agent.addresses.planner import Planner
from lbforge.agent.addresses.sources import summarize_service
from lbforge.agent.events import Events
from lbforge.agent.metrics import Metrics
from lbforge.balancer.layout import LAYOUT_PATH, decode_layout
from lbforge.kube.client import ApiError
from lbforge.kube.services import service_path
from tests.unit.addresses.objects import SETTINGS, node

A, B = "192.0.2.10", "192.0.2.11"


class Api:
    def __init__(self):
        self.objects, self.writes, self.events, self.locked = {}, [], [], set()
        self.before_write = lambda: None

    def find(self, path):
        return copy.deepcopy(self.objects.get(path))

    def create(self, path, body):
        if path.endswith("/events"):
            self.events.append(body["reason"])
        else:
            self.objects[LAYOUT_PATH] = {**body, "metadata": {"resourceVersion": "1"}}
        self.writes.append(path)

    def patch(self, path, body):
        interfere, self.before_write = self.before_write, lambda: None
        interfere()
        found = self.objects[path.removesuffix("/status")]
        version = found["metadata"]["resourceVersion"]
        if found["metadata"].get("name") in self.locked:
            raise ApiError("a webhook says no", status=403)
        if body["metadata"]["resourceVersion"] != version:
            raise ApiError("conflict", status=409)
        found |= {**body, "metadata": {**found["metadata"], "resourceVersion": f"{version}1"}}
        self.writes.append(path)

    def add(self, name):
        metadata = {"namespace": "default", "name": name, "uid": name, "resourceVersion": "1"}
        found = {"metadata": metadata, "spec": {"type": "LoadBalancer"}}
        self.objects[service_path("default", name)] = found
        return found

    def cache(self):
        services = [summarize_service(o) for o in self.objects.values() if "spec" in o]
        return Objects([node(1)], services)

    def shown(self):
        return {s.owner.name: " ".join(s.published) for s in self.cache().services}

    def planner(self):
        return Planner(SETTINGS, self, Events(self, "cp1"), Metrics(), lambda: True)


@pytest.fixture
def api():
    api = Api()
    api.add("a")
    api.planner().reconcile(api.cache())
    return api


def test_nothing_is_written_at_rest_even_by_a_new_leader(api):
    planner = api.planner()
    api.add("wrong")["spec"]["loadBalancerIP"] = "x"
    api.writes.clear()
    for _ in range(3):
        assert planner.reconcile(api.cache()).ok
    assert (len(api.writes), api.events) == (1, ["BadRequest"])


def test_of_two_leaders_only_one_gives_an_address_out(api):
    api.add("b")
    sees_b = api.cache()
    api.add("c")
    sees_c = sees_b._replace(services=[s for s in api.cache().services if s.owner.name != "b"])
    api.before_write = lambda: api.planner().reconcile(sees_c)
    assert not api.planner().reconcile(sees_b).ok
    assert api.shown() == {"a": A, "b": "", "c": B}


def test_a_cache_that_is_behind_frees_nothing(api):
    api.add("b")
    behind = api.cache()._replace(services=api.cache().services[1:])
    api.planner().reconcile(behind)
    assert api.shown() == {"a": A, "b": ""}


def test_a_service_that_is_no_longer_ours_stops_showing_its_address(api):
    api.objects[service_path("default", "a")]["spec"]["loadBalancerClass"] = "example.com/other"
    api.planner().reconcile(api.cache())
    assert api.shown() == {"a": ""}
    assert decode_layout(api.objects[LAYOUT_PATH]).owners == {}


def test_a_refused_status_holds_up_no_other(api):
    api.locked = {api.add("b")["metadata"]["name"]}
    api.add("c")
    assert api.planner().reconcile(api.cache()).ok
    assert (api.shown(), api.events) == ({"a": A, "b": "", "c": "192.0.2.12"}, ["StatusRefused"])


def test_a_damaged_layout_is_written_anew(api):
    api.objects[LAYOUT_PATH]["binaryData"] = {"layout.json.gz": "bm90IGd6aXA="}
    api.planner().reconcile(api.cache())
    assert list(decode_layout(api.objects[LAYOUT_PATH]).owners) == [A]
