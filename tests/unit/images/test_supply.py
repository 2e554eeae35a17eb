"""The order of supply, and faults that a real engine cannot be made to show."""

import io
import json
from contextlib import nullcontext
from dataclasses import replace
from urllib.parse import parse_qsl, urlsplit

import docker
import pytest
import requests

from lbforge.config.model import Images
from lbforge.config.releases import versions_for
from lbforge.errors import InputError, LbforgeError, RefusedError
from lbforge.hosts.docker.tarstream import tar_stream
from lbforge.images import engine, store
from lbforge.images.catalog import image_set
from lbforge.images.engine import Engine
from lbforge.images.pulls import require_program
from lbforge.images.recorded_digests import RecordedDigests, Standing
from lbforge.images.sources import at_hand
from lbforge.images.supply import ensure_images
from lbforge.progress import Progress
from tests.unit.images.archives import images_in, inspected, members_of, saved

SETTINGS = Images()
VERSIONS = versions_for(None, "upstream")
BALANCER, AGENT = (image_set(VERSIONS, SETTINGS)[kind] for kind in ("balancer", "agent"))


class Docker(requests.adapters.BaseAdapter):
    """Answers the image calls from memory. `faults` maps a call to its reply or exception.

    `images` has the contents of each image's layers. No two builds are alike.
    """

    def __init__(self, name, *images, arch="amd64", **faults):
        self.images = {image: [b"base", image.encode()] for image in images}
        self.name, self.arch, self.faults, self.calls, self.loaded = name, arch, faults, [], {}
        self.registry = {}
        self.api = docker.APIClient("tcp://127.0.0.1:1", version="1.41")
        self.api.mount("http://", self)

    @property
    def engine(self):
        return Engine(self.name, self.api, self.arch, frozenset(self.images))

    def send(self, request, **_):
        url = urlsplit(request.url)
        subject, _, call = url.path.removeprefix("/v1.41/").rpartition("/")
        image, query = subject.removeprefix("images/"), dict(parse_qsl(url.query))
        response = requests.Response()
        response.status_code, body = 200, b"{}"
        if call != "json":
            self.calls.append(call)
        if call in self.faults:
            if isinstance(body := self.faults[call], Exception):
                raise body
        elif call == "build":
            self.images[query["t"]] = [b"base", f"{query['t']} built on {self.name}".encode()]
        elif call == "get":
            body = saved(*self.images[query["names"]], arch=self.arch)
        elif call == "load":
            self.loaded = images_in(b"".join(request.body))
            self.images |= self.loaded
        elif call == "tag":
            name = f"{query['repo']}:{query['tag']}".removeprefix("docker.io/")
            self.images[name] = self.images[image]
        elif (subject, call) == ("images", "create") and self.registry:
            name = f"{query['fromImage']}:{query['tag']}"
            self.images[name] = self.registry[name.partition("/")[2]]
        elif (subject, call) == ("containers", "create"):
            body = b'{"Id": "task"}'
        elif (subject, call) == ("containers/task", "json"):
            body = b'{"Config": {"Cmd": ["/never-started"], "Tty": true}}'
        elif (subject, call) == ("images", "json"):
            body = json.dumps([{"RepoTags": list(self.images)}]).encode()
        elif call == "json" and image in self.images:
            body = json.dumps(inspected(*self.images[image])).encode()
        elif call == "json":
            response.status_code, body = 404, b'{"message": "No such image"}'
        response.raw = io.BytesIO(body)
        return response


class Recorded(Progress):
    def __init__(self):
        self.activities, self.notes, self.warnings = [], [], []

    def host(self, name, activity):
        self.activities.append(activity)

    def note(self, message):
        self.notes.append(message)

    def warn(self, message):
        self.warnings.append(message)


def ensure(wanted, *hosts, settings=SETTINGS, local=None):
    progress = Recorded()
    engines = {host.engine.name: host.engine for host in hosts}
    ensure_images(
        wanted,
        engines,
        VERSIONS,
        settings,
        progress,
        open_local=lambda: nullcontext(local and local.engine),
    )
    return progress


@pytest.fixture
def local():
    return Docker("local", SETTINGS.base)


def test_the_cache_comes_first(local):
    store.add(AGENT, "amd64", io.BytesIO(saved(b"cached")))
    new, holder = Docker("new"), Docker("holder", AGENT)
    ensure({"new": [AGENT], "holder": []}, new, holder, local=local)
    assert new.loaded == {AGENT: [b"cached"]}
    assert holder.calls == local.calls == []


def test_then_a_host_that_has_it(local):
    new, holder = Docker("new"), Docker("holder", AGENT)
    ensure({"new": [AGENT]}, new, holder, local=local)
    assert (holder.calls, local.calls, new.calls) == (["get"], [], ["load"])


def test_then_the_local_engine_for_its_own_architecture(local):
    intel, arm = Docker("intel"), Docker("arm", arch="arm64")
    ensure({"intel": [AGENT], "arm": [AGENT]}, intel, arm, local=local)
    assert local.calls == ["build", "get"]
    assert intel.calls == ["load"]
    assert arm.calls[:3] == ["create", "build", "get"]


def test_else_one_host_builds_and_each_gets_only_what_it_lacks():
    a, b, based = Docker("a"), Docker("b"), Docker("based", SETTINGS.base)
    ensure({"a": [AGENT, BALANCER], "b": [AGENT]}, a, b, based)
    assert sorted(based.calls) == ["build", "build", "get", "get"]
    assert a.calls == b.calls == ["load"]
    assert (set(a.loaded), set(b.loaded)) == ({AGENT, BALANCER}, {AGENT})


def test_the_host_that_built_is_not_sent_its_own_images():
    only = Docker("only", SETTINGS.base)
    ensure({"only": [AGENT]}, only)
    assert only.calls == ["build", "get"]


def test_a_damaged_cache_is_refilled_before_anything_is_sent():
    store.add(AGENT, "amd64", io.BytesIO(saved(b"cached"))).layers[0].write_bytes(b"rot")
    new = Docker("new")
    ensure({"new": [AGENT]}, new, Docker("holder", AGENT))
    assert new.loaded == {AGENT: [b"base", AGENT.encode()]}


@pytest.mark.parametrize("fault", [requests.ConnectionError("reset"), saved(bytes(9000))[:999]])
def test_a_failing_holder_is_passed_over(fault):
    new = Docker("new")
    progress = ensure({"new": [AGENT]}, new, Docker("bad", AGENT, get=fault), Docker("ok", AGENT))
    assert AGENT in new.loaded
    assert len(progress.warnings) == 1


def test_an_older_reference_that_nobody_has_cannot_be_built():
    with pytest.raises(LbforgeError, match=r"cannot build lbforge/etcd:old for amd64"):
        ensure({"a": ["lbforge/etcd:old"]}, Docker("a"))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (json.dumps({"errorDetail": {"message": "no space left"}}).encode(), "no space left"),
        (requests.ReadTimeout("timed out"), "timed out"),
        (b"<html>", "cannot load images"),
        (b"", f"did not load {AGENT}"),
    ],
)
def test_a_failed_load_names_its_host_and_spares_the_others(fault, message):
    bad, good = Docker("bad", load=fault), Docker("good")
    with pytest.raises(LbforgeError, match=f"^bad: .*{message}"):
        ensure({"bad": [AGENT], "good": [AGENT]}, bad, good, Docker("holder", AGENT))
    assert AGENT in good.loaded


def test_a_base_that_cannot_be_pulled():
    host = Docker("a", create=b'{"error": "no such host"}')
    with pytest.raises(LbforgeError, match="a: cannot pull debian:trixie-slim: no such") as raised:
        ensure({"a": [AGENT]}, host)
    assert "images.base" in raised.value.hint


def test_a_login_for_the_apt_mirror_never_reaches_a_builder():
    host = Docker("a")
    with pytest.raises(InputError, match="apt_mirror holds a login"):
        ensure({"a": [AGENT]}, host, settings=Images(apt_mirror="http://u:p@apt.example.com"))
    assert not host.calls


def test_a_failed_request_does_not_show_the_proxys_password(monkeypatch):
    host = Docker("a", SETTINGS.base)

    def refuse(request, **_):
        raise requests.ConnectionError(f"Max retries exceeded with url: {request.path_url} (reset)")

    monkeypatch.setattr(host, "send", refuse)
    with pytest.raises(LbforgeError, match=r"/build \(reset\)") as raised:
        engine.build(host.engine, AGENT, [], {"https_proxy": "http://user:hunter2@proxy"})
    assert "hunter2" not in str(raised.value)


def test_progress_is_a_few_lines():
    progress = ensure({"new": [AGENT]}, Docker("new"), Docker("holder", AGENT))
    assert 3 <= len(progress.activities) <= 6


def test_at_hand():
    engines, recorded = {"a": Docker("a", AGENT).engine}, RecordedDigests()
    assert at_hand(AGENT, "amd64", engines, recorded)
    assert not at_hand(
        AGENT, "amd64", {"a": replace(engines["a"], standing=Standing.WORKER)}, recorded
    )
    assert not at_hand(AGENT, "arm64", engines, recorded)
    assert not at_hand(BALANCER, "amd64", engines, recorded)
    store.add(BALANCER, "amd64", io.BytesIO(saved(b"a")))
    assert at_hand(BALANCER, "amd64", {}, recorded)


FILES = b"".join(tar_stream({"bin/sh": bytes(2000)}))


def without(archive, *parts):
    kept = {n: data for n, data in members_of(archive).items() if not n.startswith(parts)}
    return b"".join(tar_stream(kept))


@pytest.mark.parametrize("parts", [["blobs"], ["blobs", "config"], ["blobs", "config", "manifest"]])
def test_a_build_that_docker_saves_only_a_part_of_is_exported(parts):
    incomplete = without(saved(b"base", b"top"), *parts)
    builder, new = Docker("builder", SETTINGS.base, get=incomplete, export=FILES), Docker("new")
    ensure({"builder": [AGENT], "new": [AGENT]}, builder, new)
    assert builder.images[AGENT] == new.images[AGENT] == [FILES]


@pytest.mark.parametrize("size", [1000, 2560])
def test_an_export_that_breaks_off_is_not_cached(size):
    builder = Docker("a", SETTINGS.base, get=without(saved(b"top"), "blobs"), export=FILES[:size])
    with pytest.raises(LbforgeError, match="a: cannot export"):
        ensure({"a": [AGENT]}, builder)
    assert store.find(AGENT, "amd64") is None


@pytest.mark.parametrize(
    ("printed", "expected"),
    [("Kubernetes v1.33.4", r"holds kube-proxy 1\.33\.4, not v1\.34\.3"), ("", "does not run")],
)
def test_a_named_image_must_hold_the_clusters_version(printed, expected):
    host = Docker("host", logs=printed.encode())
    with pytest.raises(RefusedError, match=expected):
        require_program(host.engine, "k:stable", ["kube-proxy", "--version"], "v1.34.3")
