"""One reusable SSH connection, direct or through a bastion."""

import logging
import shlex
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from paramiko import (
    AgentKey,
    AuthenticationException,
    Channel,
    SSHException,
    Transport,
)
from paramiko.common import OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED
from paramiko.ssh_exception import IncompatiblePeer
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from lbforge.config.model import SshTarget
from lbforge.hosts.credentials import Credentials
from lbforge.hosts.errors import DroppedError, HostError, UnreachableError
from lbforge.hosts.hostkeys import HostKeyPolicy

CONNECT_SECONDS = 10
COMMAND_SECONDS = 30
# Whatever a shell profile prints comes before this line and is dropped.
_BEGIN = b"lbforge-begin\n"

# Without a handler, paramiko prints a traceback for every failure that it also raises.
logging.getLogger("paramiko").addHandler(logging.NullHandler())

retry_dropped = retry(
    retry=retry_if_exception_type(DroppedError),
    stop=stop_after_attempt(4),
    wait=wait_random_exponential(0.2, max=2),
    reraise=True,
)


class ForwardingForbiddenError(UnreachableError):
    """sshd's policy does not allow TCP forwarding."""


class SshConnection:
    def __init__(
        self,
        name: str,
        target: SshTarget,
        credentials: Credentials,
        host_keys: HostKeyPolicy,
        bastion: "SshConnection | None" = None,
    ) -> None:
        self.name = name
        self._target = target
        self._keys = credentials.keys_for(name, target)
        self._agent_lock = credentials.agent_lock
        self._host_keys = host_keys
        self._bastion = bastion
        self._transport: Transport | None = None
        self._connecting = threading.Lock()

    def connect(self) -> Transport:
        """The open connection; a new one if there is none or it has ended."""
        with self._connecting:
            if self._transport is None or not self._transport.is_active():
                try:
                    self._transport = self._log_in()
                except DroppedError as error:
                    # It has had its retries; the callers' would multiply them.
                    raise UnreachableError(error.message) from None
            return self._transport

    def close(self) -> None:
        if self._transport:
            self._transport.close()

    def forward(self, address: str, port: int) -> Channel:
        """A TCP connection made by sshd. Raises ConnectionError if nothing listens there."""
        transport = self.connect()
        deadline = time.monotonic() + CONNECT_SECONDS
        try:
            return transport.open_channel(
                "direct-tcpip", (address, port), ("127.0.0.1", 0), timeout=CONNECT_SECONDS
            )
        except (SSHException, EOFError, OSError) as error:
            if getattr(error, "code", None) == OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED:
                raise ForwardingForbiddenError(
                    f"{self.name}: sshd forbids forwarding to {address}:{port}",
                    hint="set AllowTcpForwarding (and PermitOpen, if used) in its sshd_config",
                ) from None
            # Not by the exception's type: of two refusals at once, paramiko reports one as generic.
            if transport.is_active() and time.monotonic() < deadline:
                raise ConnectionRefusedError(f"no connection to {address}:{port}") from None
            raise UnreachableError(f"{self.name}: no answer from {address}:{port}") from None

    @retry_dropped
    def start(self, command: Sequence[str]) -> Channel:
        """Run a command; the channel is its stdin and stdout."""
        transport = self.connect()
        script = (
            f"echo {_BEGIN.decode().strip()}; PATH=$PATH:/usr/local/bin:/usr/sbin:/sbin:/snap/bin; "
        )
        with self._failing_as("run a command"):
            channel = transport.open_session(timeout=CONNECT_SECONDS)
            channel.settimeout(COMMAND_SECONDS)
            # exec_command has no timeout of its own; closing the channel ends its wait.
            watchdog = threading.Timer(COMMAND_SECONDS, channel.close)
            watchdog.daemon = True
            watchdog.start()
            try:
                channel.exec_command(
                    shlex.join(["sh", "-c", f"{script}exec {shlex.join(command)}"])
                )
            finally:
                watchdog.cancel()
            seen = b""
            while not seen.endswith(_BEGIN):
                if not (more := channel.recv(1)):
                    said = (seen + channel.recv_stderr(4096)).decode(errors="replace").strip()
                    raise HostError(f"{self.name}: the login shell runs no commands: {said}")
                seen += more
        return channel

    def run_script(self, script: str, arguments: Sequence[str] = ()) -> str:
        """A POSIX shell script's output, as the login user."""
        with (
            self.start(["sh", "-s", "--", *arguments]) as channel,
            self._failing_as("run a script"),
        ):
            channel.sendall(script.encode())
            channel.shutdown_write()
            return channel.makefile("rb").read().decode(errors="replace")

    @contextmanager
    def _failing_as(self, action: str) -> Iterator[None]:
        deadline = time.monotonic() + CONNECT_SECONDS
        try:
            yield
        except (SSHException, EOFError, OSError) as error:
            failure = f"{self.name}: could not {action} over SSH: {str(error) or 'no answer'}"
            if time.monotonic() >= deadline:
                self.close()
                raise UnreachableError(failure) from None
            alive = self._transport is not None and self._transport.is_active()
            hint = "if sshd's MaxSessions is below its default of 10, raise it" if alive else ""
            raise DroppedError(failure, hint=hint) from None

    @retry_dropped
    def _log_in(self) -> Transport:
        transport = Transport(self._open_socket())
        deadline = time.monotonic() + CONNECT_SECONDS
        try:
            self._prefer_algorithms(transport)
            transport.banner_timeout = transport.auth_timeout = CONNECT_SECONDS
            transport.start_client(timeout=CONNECT_SECONDS * 2)
            self._host_keys.check(self.name, self._target, transport.get_remote_server_key())
            self._authenticate(transport)
        except BaseException as error:
            transport.close()
            if isinstance(error, IncompatiblePeer):
                raise UnreachableError(f"{self.name}: {error}") from None
            if isinstance(error, SSHException | EOFError | OSError):
                # sshd drops connections at random once MaxStartups is reached.
                kind = DroppedError if time.monotonic() < deadline else UnreachableError
                raise kind(f"{self.name}: the SSH handshake failed: {error}") from None
            raise
        transport.set_keepalive(15)
        return transport

    def _open_socket(self) -> socket.socket | Channel:
        address, port = self._target.address, self._target.port
        try:
            if self._bastion:
                return self._bastion.forward(address, port)
            connection = socket.create_connection((address, port), CONNECT_SECONDS)
        except ForwardingForbiddenError:
            raise
        except (OSError, UnreachableError) as error:
            route = " through the bastion" if self._bastion else ""
            raise UnreachableError(
                f"{self.name}: cannot reach sshd at {address}:{port}{route}: {error}"
            ) from None
        # Docker requests are written in two parts; Nagle's algorithm would add 40 ms to each.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def _prefer_algorithms(self, transport: Transport) -> None:
        options = transport.get_security_options()
        known = {key.split()[0] for key in self._host_keys.expected(self._target)[0]}
        if "ssh-rsa" in known:
            known |= {"rsa-sha2-512", "rsa-sha2-256"}
        options.key_types = sorted(options.key_types, key=lambda kind: kind not in known)
        # GCM needs no separate MAC, which speeds up image delivery.
        options.ciphers = sorted(options.ciphers, key=lambda cipher: "gcm" not in cipher)

    def _authenticate(self, transport: Transport) -> None:
        for key in self._keys:
            try:
                with self._agent_lock if isinstance(key, AgentKey) else nullcontext():
                    transport.auth_publickey(self._target.user, key)
            except AuthenticationException:
                if not transport.is_active():
                    break
            if transport.is_authenticated():
                return
        raise UnreachableError(
            f"{self.name}: sshd refused the key for user {self._target.user}",
            hint="check user and ssh_key_path in the cluster file, and authorized_keys on the host",
        )
