"""Who sends what to whom, in a fleet that exists in memory."""

import io
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from lbforge.hosts.errors import HostError
from lbforge.images import store, supply
from lbforge.images.distribution import FAN_OUT, Neighbours
from lbforge.images.recorded_digests import RecordedDigests
from tests.unit.images.archives import saved
from tests.unit.images.test_supply import AGENT, BALANCER, SETTINGS, VERSIONS, Docker, Recorded

ETCD = "lbforge/etcd:1"


class Counting(Docker):
    def __init__(self, name, sent):
        super().__init__(name)
        self._sent = sent

    def send(self, request, **options):
        response = super().send(request, **options)
        if "/images/load" in request.url:
            self._sent.extend(self.loaded)
        return response


class Fleet:
    """It is the link between its hosts too."""

    def __init__(self, size):
        self._sent, self.served, self.probes, self.walled, self.lying = [], [], [], (), ()
        self.dockers = {f"h{n}": Counting(f"h{n}", self._sent) for n in range(size)}
        self.images = {name: docker.images for name, docker in self.dockers.items()}
        self.progress = Recorded()
        names = {name: name for name in self.images}
        self.neighbours = Neighbours(names, dict(names), set(), self)
        for reference in (AGENT, BALANCER, ETCD):
            store.add(reference, "amd64", io.BytesIO(saved(reference.encode())))

    @property
    def sent(self):
        """How often each image has left the workstation."""
        return Counter(self._sent)

    def put(self, name, *references):
        self.images[name] |= {reference: [reference.encode()] for reference in references}

    @contextmanager
    def serving(self, host, address, python_image, images):
        assert {python_image, *images} <= self.images[host].keys()

        def fill(uploads):
            self._sent.extend(image.reference for image in uploads)

        source = SimpleNamespace(name=host, fill=fill, receivers=[])
        self.served.append(source)
        yield source

    def probe(self, host, source):
        self.probes.append(host)
        if host in self.walled:
            raise HostError(f"{host} is walled in")

    def receive(self, host, source, images, packed):
        if source.name in self.lying:
            raise HostError("wrong checksum")
        source.receivers.append(host)
        self.put(host, *(image.reference for image in images))

    def deliver(self, wanted):
        engines = {name: docker.engine for name, docker in self.dockers.items()}
        recorded = RecordedDigests({AGENT: {"amd64": store.find(AGENT, "amd64").digest}})
        supply.ensure_images(
            wanted, engines, VERSIONS, SETTINGS, self.progress, self.neighbours, recorded
        )
        assert all(self.images[name].keys() >= set(wanted[name]) for name in wanted)

    def deliver_to_all(self, *references):
        self.deliver(dict.fromkeys(self.images, references))


@pytest.fixture
def fleet():
    return Fleet(20)


def test_200_hosts_cost_one_copy_and_overload_no_source():
    fleet = Fleet(200)
    wanted = {name: [AGENT, BALANCER] for name in fleet.images}
    fleet.deliver(wanted | {name: [AGENT, ETCD] for name in ("h7", "h8", "h9")})
    assert fleet.sent == {AGENT: 1, BALANCER: 1, ETCD: 1}
    assert max(len(source.receivers) for source in fleet.served) == FAN_OUT
    assert max(Counter(source.name for source in fleet.served).values()) <= 4
    assert ETCD not in fleet.images["h0"]
    assert fleet.progress.warnings == []


@pytest.mark.parametrize(("walled", "copies"), [(0, 1), (19, 20)])
def test_an_upgrade_is_uploaded_to_one_server(fleet, walled, copies):
    for name in fleet.images:
        fleet.put(name, AGENT)
    fleet.walled = {f"h{n + 1}" for n in range(walled)}
    fleet.deliver_to_all(BALANCER)
    assert fleet.sent == {BALANCER: copies}
    assert fleet.served[0].receivers[0] == "h0"
    assert (len(fleet.served) == 1) == bool(walled)


def test_what_any_host_has_is_not_sent(fleet):
    fleet.put("h5", AGENT, BALANCER)
    fleet.deliver({"h1": [AGENT, BALANCER, ETCD]})
    assert fleet.sent == {ETCD: 1}


def test_one_receiver_of_a_new_image_needs_no_server(fleet):
    fleet.deliver({"h1": [AGENT]})
    assert fleet.served == []


def test_another_build_under_the_same_tag_is_replaced_and_not_passed_on(fleet):
    fleet.images["h0"][AGENT] = [b"other"]
    fleet.put("h9", AGENT)
    fleet.deliver_to_all(AGENT)
    assert (fleet.sent, fleet.served[0].name) == ({}, "h9")
    assert fleet.images["h0"][AGENT] == fleet.images["h9"][AGENT]


def test_no_server_runs_in_an_agent_that_is_not_the_clusters(fleet):
    fleet.images["h0"] |= {AGENT: [b"other"], "lbforge/agent:unknown": [b"other"]}
    fleet.put("h0", BALANCER)
    fleet.deliver({"h1": [BALANCER], "h2": [BALANCER]})
    assert fleet.served == []


def test_only_hosts_that_may_serve_do(fleet):
    for name in set(fleet.images) - {"h3"}:
        del fleet.neighbours.sources[name]
    fleet.deliver_to_all(AGENT)
    assert fleet.sent == {AGENT: 1}
    assert {source.name for source in fleet.served} == {"h3"}


def test_a_closed_port_is_tried_and_reported_once_for_the_whole_command(fleet):
    fleet.walled = set(fleet.images)
    fleet.deliver_to_all(AGENT)
    fleet.deliver_to_all(BALANCER)
    assert fleet.sent == {AGENT: 20, BALANCER: 20}
    assert (len(fleet.served), len(fleet.probes)) == (1, FAN_OUT)
    assert fleet.progress.warnings == ["h1 is walled in; sending images from this machine instead"]


def test_hosts_behind_a_firewall_do_not_cost_the_others_their_peers(fleet):
    fleet.walled = {"h2", "h15"}
    fleet.deliver_to_all(AGENT)
    fleet.deliver_to_all(BALANCER)
    assert fleet.sent == {AGENT: 3, BALANCER: 3}
    assert fleet.probes.count("h2") == len(fleet.progress.warnings) == 1


def test_the_workstation_replaces_what_a_receiver_refused(fleet):
    fleet.put("h0", AGENT)
    fleet.lying = {"h0"}
    fleet.deliver({"h1": [AGENT]})
    assert fleet.sent == {AGENT: 1}
    assert "wrong checksum" in fleet.progress.warnings[0]


def test_a_source_that_fails_all_its_receivers_gets_no_more(fleet):
    fleet.put("h0", AGENT)
    fleet.put("h1", AGENT)
    fleet.lying = {"h0"}
    fleet.deliver_to_all(AGENT)
    assert fleet.sent == {AGENT: FAN_OUT}
