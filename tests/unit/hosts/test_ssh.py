"""The real client against an SSH server of our own on loopback, whose shell is the local one."""

import select
import socket
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import MagicMock

import paramiko
import pytest
from paramiko.common import cMSG_DISCONNECT
from pydantic import SecretStr

from lbforge.config.model import ClusterConfig, Node
from lbforge.config.paths import HostPaths
from lbforge.hosts import fleet
from lbforge.hosts.errors import DroppedError, HostKeyError, UnreachableError
from lbforge.hosts.facts import gather_facts
from lbforge.hosts.ssh import transport
from lbforge.hosts.ssh.client import ForwardingForbiddenError, SshConnection
from lbforge.hosts.ssh.credentials import Credentials
from lbforge.hosts.ssh.hostkeys import HostKeyPolicy
from lbforge.hosts.ssh.login import ATTEMPTS, log_in
from lbforge.hosts.ssh.routes import Router
from lbforge.parallel import run_each
from lbforge.progress import Progress
from tests.unit.hosts.keys import line, new_host_key, new_private_text

pytestmark = pytest.mark.timeout(60)


class Server(paramiko.ServerInterface):
    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.key = self.listener.getsockname()[1], new_host_key()
        self.connections = self.hang_ups = self.logins = 0
        self.transports = []
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        with suppress(OSError):
            while True:
                connection, _ = self.listener.accept()
                self.connections += 1
                if self.connections <= self.hang_ups:
                    connection.close()
                    continue
                self.transports.append(paramiko.Transport(connection))
                self.transports[-1].add_server_key(self.key)
                self.transports[-1].start_server(threading.Event(), self)

    def get_allowed_auths(self, username):
        return "publickey"

    def check_auth_publickey(self, username, key):
        self.logins += 1
        return paramiko.AUTH_SUCCESSFUL if username == "ops" else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel, command):
        def run():
            channel.sendall(b"Welcome, says the profile\n")
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            with subprocess.Popen(["sh", "-c", command], **pipes) as shell:
                channel.sendall(shell.stdout.readline())
                channel.sendall(shell.communicate(channel.makefile("rb").read())[0])
            channel.close()

        threading.Thread(target=run, daemon=True).start()
        return True


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=lambda _: None))
    server = Server()
    yield server
    server.listener.shutdown(socket.SHUT_RDWR)
    server.listener.close()
    for far_end in server.transports:
        far_end.close()


def connect(server, **settings):
    node = Node(
        address="127.0.0.1",
        port=server.port,
        user="ops",
        role=["etcd"],
        docker_socket="/nowhere/docker.sock",
        ssh_key=new_private_text(),
    ).model_copy(update=settings)
    policy = HostKeyPolicy({}, accept=(), strict=False)
    route = Router(ClusterConfig(nodes=()), Progress()).to(node)
    return SshConnection(route, Credentials().offer_for(route), policy), node


def failed_login(node, **options):
    node = node.model_copy(update={"ssh_key": SecretStr(new_private_text())})
    route = Router(ClusterConfig(nodes=()), Progress()).to(node)
    policy = HostKeyPolicy({}, accept=(), strict=False)
    with pytest.raises(UnreachableError) as failure:
        log_in(route, Credentials().offer_for(route), policy, None, **options)
    return failure.value


def test_arguments_stay_text_a_profiles_output_is_dropped_and_one_login_serves_all(server):
    ssh, _ = connect(server)
    for text in ("a b", "$(echo x); 'q' \"r\"\n*"):
        assert ssh.run_script('printf %s "$1"', [text]) == text
    assert server.connections == 1


def test_a_closed_connection_logs_in_again_but_an_ended_one_does_not(server):
    ssh, _ = connect(server)
    ssh.connect()
    ssh.close()
    assert ssh.run_script("echo again") == "again\n"
    ssh.end()
    with pytest.raises(UnreachableError, match="has ended"):
        ssh.run_script("true")
    assert server.connections == 2


def test_facts_come_from_a_real_shell(server, tmp_path):
    ssh, node = connect(server)
    paths = HostPaths(str(tmp_path / "a prefix"))
    facts = gather_facts(ssh, node, paths)
    assert (facts.cluster_id, facts.etcd_data, facts.docker_socket_exists) == (None, False, False)
    assert ("tcp", server.port) in facts.listening
    assert facts.clock_offset[0] <= 0 <= facts.clock_offset[1]

    for directory in ("var/lib/etcd/member", "etc/lbforge"):
        (tmp_path / "a prefix" / directory).mkdir(parents=True)
    (tmp_path / "a prefix/etc/lbforge/cluster-id").write_text("abc\n")
    facts = gather_facts(ssh, node, paths)
    assert (facts.cluster_id, facts.etcd_data) == ("abc", True)


def test_no_login_is_tried_on_a_host_with_the_wrong_key(server):
    with pytest.raises(HostKeyError):
        connect(server, host_key=line(new_host_key()))[0].connect()
    assert (server.connections, server.logins) == (1, 0)


def test_a_refused_key_is_not_retried(server):
    with pytest.raises(UnreachableError, match="refused the key for user guest"):
        connect(server, user="guest")[0].run_script("true")
    assert server.connections == 1


def test_a_dropped_handshake_is_retried(server):
    server.hang_ups = 2
    assert connect(server)[0].run_script("echo hello") == "hello\n"


def test_retries_do_not_multiply(server):
    server.hang_ups = 1000
    with pytest.raises(UnreachableError, match="handshake failed"):
        gather_facts(*connect(server), HostPaths("/"))
    assert server.connections == ATTEMPTS


def test_forbidden_forwarding_is_told_from_a_closed_port(server):
    with pytest.raises(ForwardingForbiddenError, match="AllowTcpForwarding"):
        connect(server)[0].forward("127.0.0.1", server.port)
    server.check_channel_direct_tcpip_request = lambda *_: paramiko.OPEN_FAILED_CONNECT_FAILED
    with pytest.raises(ConnectionRefusedError):
        connect(server)[0].forward("127.0.0.1", server.port)


def test_a_former_host_with_a_new_host_key_or_no_login_key_is_only_unreachable(server, tmp_path):
    _, node = connect(server)
    rekeyed = node.model_copy(update={"hostname_override": "a", "host_key": line(new_host_key())})
    keyless = {"hostname_override": "b", "ssh_key": None, "ssh_key_path": tmp_path / "gone"}
    former = [rekeyed, node.model_copy(update=keyless)]
    policy = HostKeyPolicy({}, accept=(), strict=False)
    with fleet.connect(
        ClusterConfig(nodes=()), HostPaths("/"), policy, Progress(), former
    ) as found:
        assert "host key has changed" in found.unreachable["a"].message
        assert "cannot read the SSH key" in found.unreachable["b"].message
    assert server.logins == 0


def test_refusals_at_once_each_keep_their_reason(server):
    server.check_channel_direct_tcpip_request = lambda _, __, target: target[1]
    ssh, _ = connect(server)

    def is_forbidden(code):
        with pytest.raises((ForwardingForbiddenError, ConnectionRefusedError)) as refusal:
            ssh.forward("127.0.0.1", code)
        return refusal.type is ForwardingForbiddenError

    assert run_each(is_forbidden, [1, 2] * 25) == [True, False] * 25


def test_a_host_that_falls_silent_is_given_up(server):
    ssh, _ = connect(server)
    ssh.route = replace(ssh.route, probe_seconds=0.25)
    thaw = threading.Event()
    server.check_global_request = server.check_channel_direct_tcpip_request = lambda *_: thaw.wait()
    try:
        with pytest.raises(DroppedError, match=r"SSH connection was lost .*: no answer for"):
            ssh.forward("127.0.0.1", server.port, 50)
    finally:
        thaw.set()


def test_closing_ends_a_transport_that_waits_to_read_and_to_write(server):
    thaw, frozen = threading.Event(), threading.Event()
    server.check_global_request = lambda *_: frozen.set() or thaw.wait()
    (opened,) = connect(server)[0].connect()

    def flood():
        with suppress(*transport.BROKEN):
            for _ in range(10_000):
                opened.send_ignore(30_000)

    writer = threading.Thread(target=flood, daemon=True)
    try:
        opened.global_request("freeze", wait=False)
        frozen.wait()
        writer.start()
        while select.select([], [opened.sock], [], 0)[1]:
            writer.join(0.01)
        opened.close()
        for thread in (opened, writer):
            thread.join(20)
            assert not thread.is_alive()
    finally:
        thaw.set()


def test_sshds_reason_for_hanging_up_is_kept_whatever_its_bytes(server):
    def hang_up(*_):
        message = paramiko.Message().add_byte(cMSG_DISCONNECT).add_int(2).add_string(b"go \xff")
        server.transports[-1].packetizer.send_message(message.add_string("en"))
        return paramiko.OPEN_FAILED_CONNECT_FAILED

    server.check_channel_direct_tcpip_request = hang_up
    with pytest.raises(DroppedError, match=r"SSH connection was lost .*: go \ufffd"):
        connect(server)[0].forward("127.0.0.1", 80)


def test_a_host_without_docker_is_unreachable_but_serves_as_a_machine(server):
    dialled = []
    server.check_channel_direct_tcpip_request = lambda _, __, to: (
        dialled.append(to) or paramiko.OPEN_SUCCEEDED
    )
    bare = connect(server)[1].model_copy(update={"hostname_override": "bare"})
    locked = bare.model_copy(update={"hostname_override": "locked", "user": "guest"})
    policy = HostKeyPolicy({}, accept=(), strict=False)
    config = ClusterConfig(nodes=())
    with fleet.connect(config, HostPaths("/"), policy, Progress(), [bare, locked]) as found:
        assert (found.hosts, list(found.unreachable)) == ({}, ["bare", "locked"])
        assert "docker" in found.unreachable["bare"].message
        assert (list(found.machines), found.only(["locked"]).machines) == (["bare"], {})
        machine = found.only(["bare"]).machines["bare"]
        assert not machine.facts.docker_socket_exists
        assert machine.ssh.run_script("echo hello") == "hello\n"
        with machine.dial(80):
            assert dialled == [("127.0.0.1", 80)]


def test_in_a_hurry_a_host_that_accepts_the_connection_keeps_its_time(server):
    def slowly(*_):
        time.sleep(0.3)
        return paramiko.OPEN_SUCCEEDED

    server.check_channel_request = slowly
    node = connect(server)[1]
    policy, config = HostKeyPolicy({}, accept=(), strict=False), ClusterConfig(nodes=())
    with fleet.connect(config, HostPaths("/"), policy, Progress(), [node], silence=0.1) as found:
        assert found.machines[node.name].facts.listening


def test_a_revocation_holds_whatever_files_the_ssh_config_names(server, dot_ssh):
    (dot_ssh / "config").write_text("Host *\nUserKnownHostsFile /dev/null")
    (dot_ssh / "known_hosts").write_text(f"@revoked * {line(server.key)}")
    with pytest.raises(HostKeyError, match="revoked"):
        connect(server)[0].connect()


@pytest.mark.parametrize(
    ("setting", "address", "is_named"),
    [
        ("Port 1", "127.0.0.1", False),
        ("HostName 127.0.0.1", "localhost", True),
        ("ProxyCommand false", "127.0.0.1", True),
    ],
)
def test_a_failed_login_says_if_the_ssh_config_chose_the_route(
    server, dot_ssh, setting, address, is_named
):
    (dot_ssh / "config").write_text(setting)
    node = Node(address=address, port=server.port, user="guest", role=["etcd"])
    assert ("ssh_config: none" in failed_login(node).hint) == is_named


def test_a_port_from_the_ssh_config_is_a_changed_route(server, dot_ssh):
    (dot_ssh / "config").write_text(f"Port {server.port}")
    hint = failed_login(Node(address="127.0.0.1", user="guest", role=["etcd"])).hint
    assert "authorized_keys" in hint
    assert "ssh_config: none" in hint


@pytest.mark.parametrize(
    ("words", "runs", "queued", "cause"),
    [
        ("", 2, 0, "ProxyCommand (sh) exited with status 3"),
        ("Connection reset", ATTEMPTS, ATTEMPTS - 1, "failed: Connection reset"),
    ],
)
def test_only_a_proxy_command_that_was_turned_away_queues_for_retries(
    server, dot_ssh, words, runs, queued, cause
):
    script = f"echo >>{dot_ssh}/runs; echo {words} >&2; exit 3"
    (dot_ssh / "config").write_text(f"ProxyCommand sh -c '{script}'")
    error = failed_login(connect(server)[1], later_tries=(queue := MagicMock()))
    assert cause in error.message
    assert "MaxStartups" not in str(error)
    assert (len((dot_ssh / "runs").read_text()), queue.__enter__.call_count) == (runs, queued)
