"""The real scripts and server on loopback, with a stand-in for Docker's client."""

import io
import json
import os
import socket
import subprocess
import sys
import tarfile
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from lbforge.hosts.errors import HostError
from lbforge.images import peers, store
from tests.unit.images.archives import images_in, members_of, saved

LAYERS = [b"base" * 999, bytes(range(256)) * 2000]
LOOPBACK = "127.0.0.1"


class Shell:
    """A host whose SSH sessions are local processes."""

    def __init__(self, directory):
        directory.mkdir()
        self.name, self.directory, self.sessions = directory.name, directory, []
        self.ssh, self.node = self, SimpleNamespace(docker_socket="/absent.sock")
        self.docker = SimpleNamespace(doing=nullcontext, remove_container=lambda *_, **__: None)
        with socket.create_server((LOOPBACK, 0)) as free:
            self.port = free.getsockname()[1]
        fake = Path(__file__).with_name("fake_docker.py")
        (directory / "docker").write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{fake}" "$@"')
        (directory / "docker").chmod(0o755)

    def start(self, command):
        ours, theirs = socket.socketpair()
        environment = {"STORE": self.directory, "PATH": f"{self.directory}:{os.defpath}"}
        with theirs:
            session = subprocess.Popen(command, stdin=theirs, stdout=theirs, env=environment)
        self.sessions.append(session)
        return ours


@pytest.fixture
def hosts(tmp_path):
    both = Shell(tmp_path / "old"), Shell(tmp_path / "new")
    yield both
    # Nothing removed the server here, so this also shows that it ends with its session.
    for host in both:
        for session in host.sessions:
            session.wait(30)


@pytest.fixture
def image():
    return store.add("lbforge/etcd:1", "amd64", io.BytesIO(saved(*LAYERS)))


def serving(host, archive=b"", **limits):
    (host.directory / "saved").write_bytes(archive)
    return peers.serving(host, LOOPBACK, "python", ["lbforge/etcd:1"], port=host.port, **limits)


def with_last_layer(content):
    """An archive that claims to hold the image."""
    members, forged = members_of(saved(*LAYERS)), io.BytesIO()
    with tarfile.open(fileobj=forged, mode="w") as archive:
        for name, data in members.items():
            data = content if data == LAYERS[-1] else data
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return forged.getvalue()


@pytest.mark.parametrize("compressed", [False, True])
def test_layers_come_from_the_peer_and_all_else_from_the_workstation(hosts, image, compressed):
    old, new = hosts
    with serving(old, saved(*LAYERS, compressed=compressed, arch="other")) as source:
        peers.probe(new, source)
        source.fill()
        peers.receive(new, source, [image])
    loaded = members_of((new.directory / "loaded").read_bytes())
    (entry,) = json.loads(loaded["manifest.json"])
    assert entry["RepoTags"] == [image.reference]
    assert loaded[entry["Config"]] == image.config
    assert [loaded[name] for name in entry["Layers"]] == LAYERS
    for host in hosts:
        assert source.token not in (host.directory / "calls").read_text()


@pytest.mark.parametrize("content", [LAYERS[-1][::-1], LAYERS[-1][:-1], b""], ids=len)
def test_a_wrong_layer_ends_the_archive_before_its_manifest(hosts, image, content):
    old, new = hosts
    with serving(old, with_last_layer(content)) as source:
        source.fill()
        with pytest.raises(HostError, match=r"new got no images from old \(layer \w+ fails its"):
            peers.receive(new, source, [image])
    assert b"manifest.json" not in (new.directory / "loaded").read_bytes()


def test_uploads_are_passed_on_as_they_are(hosts, image):
    old, new = hosts
    with peers.serving(old, LOOPBACK, "python", [], port=old.port) as source:
        source.fill([image])
        peers.receive(new, source, [image], packed=True)
    assert images_in((new.directory / "loaded").read_bytes()) == {image.reference: LAYERS}


def test_a_peer_cannot_append_members_of_its_own(hosts, image):
    old, new = hosts
    with serving(old, with_last_layer(LAYERS[-1] + saved(b"intruder"))) as source:
        source.fill()
        peers.receive(new, source, [image])
    assert b"intruder" not in (new.directory / "loaded").read_bytes()


def test_the_server_gives_only_layers_and_only_for_its_token(hosts, image):
    def ask(request):
        with socket.create_connection((LOOPBACK, hosts[0].port), 30) as server:
            server.sendall(f"{request}\n".encode())
            return server.recv(4)

    digest = store.digest_of(image.layers[0])
    with serving(hosts[0], saved(*LAYERS)) as source:
        source.fill()
        assert ask(f"{source.token} {digest}") == b"base"
        for refused in (
            digest,
            f" {digest}",
            f"{'0' * 64} {digest}",
            f"{source.token} config.json",
        ):
            assert ask(refused) == b""


def test_a_probe_says_why_it_failed(hosts):
    old, new = hosts
    with serving(old) as source, pytest.raises(HostError, match=r"\(no answer\)"):
        peers.probe(new, replace(source, token="other"))
    old.sessions[0].wait(30)
    with pytest.raises(
        HostError, match=r"new cannot reach old on TCP port \d+ \(connection refused"
    ):
        peers.probe(new, source)
    with (
        socket.create_server((LOOPBACK, hosts[0].port)),
        pytest.raises(HostError, match="no answer"),
    ):
        peers.probe(new, source, seconds=1)


def test_a_port_in_use_is_named(hosts):
    taken = pytest.raises(HostError, match=r"old cannot serve images .*already in use")
    with socket.create_server((LOOPBACK, hosts[0].port)), taken, serving(hosts[0]):
        pass


def test_the_server_ends_by_itself_when_the_workstation_falls_silent(hosts):
    with serving(hosts[0], lifetime_seconds=1) as source:
        assert source.channel.recv(99) == b"ended\n"


def test_a_source_whose_docker_hangs_is_given_up(hosts):
    (hosts[0].directory / "docker").write_text("#!/bin/sh\nexec cat >/dev/null")
    with pytest.raises(HostError, match=r"old: .*timed out"), serving(hosts[0], start_seconds=0.1):
        pass


def test_a_failed_save_is_reported_in_dockers_words(hosts):
    script = '[ "$1" = cp ] && exec cat; echo no space left >&2; exit 1'
    (hosts[0].directory / "docker").write_text(f"#!/bin/sh\n{script}")
    with pytest.raises(HostError, match=r"(?s)could not save.*no space left"):
        peers.save_into(hosts[0], "lbforge/etcd:1", "task", "/mnt")


def test_a_link_that_breaks_as_its_session_closes_spoils_nothing(hosts, monkeypatch):
    class Breaking(socket.socket):
        def close(self):
            super().close()
            raise EOFError

    host, start = hosts[0], hosts[0].start
    monkeypatch.setattr(host, "start", lambda command: Breaking(fileno=start(command).detach()))
    (host.directory / "docker").write_text('#!/bin/sh\n[ "$1" = save ] || cat >"$STORE/copied"')
    peers.save_into(host, "lbforge/etcd:1", "task", "/mnt")
    assert (host.directory / "copied").exists()


@pytest.mark.parametrize("visible", ["/data/docker", "/data"])
@pytest.mark.parametrize(
    ("size_gib", "free_gib", "has_room"),
    [(20, 7, True), (20, 5, False), (100, 19, True), (100, 17, False), ("-", "-", False)],
)
def test_a_source_stays_clear_of_evictions(tmp_path, visible, size_gib, free_gib, has_room):
    size, free = (gib if gib == "-" else gib << 20 for gib in (size_gib, free_gib))
    (tmp_path / "df").write_text(f"""#!/bin/sh
        echo Filesystem 1024-blocks Used Available Capacity Mounted on
        for path; do case $path in
            {visible}) echo /dev/sdb {size} 1 {free} 1% /data ;;
            /) echo /dev/sda 1000 1000 0 100% / ;;
        esac; done""")
    (tmp_path / "df").chmod(0o755)

    def run_script(script, arguments):
        command, path = ["sh", "-c", script, "sh", *arguments], f"{tmp_path}:{os.defpath}"
        return subprocess.run(command, capture_output=True, text=True, env={"PATH": path}).stdout

    ssh = SimpleNamespace(run_script=run_script)
    host = SimpleNamespace(ssh=ssh, info={"DockerRootDir": "/data/docker"})
    assert peers.has_room(host) is has_room
