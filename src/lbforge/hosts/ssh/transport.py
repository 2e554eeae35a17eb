"""One SSH connection that keeps sshd's reasons, which paramiko only logs, and notices silence."""

import io
import logging
import socket
import threading
import weakref
from contextlib import suppress
from typing import Any

from paramiko import Channel, ChannelException, Message, SSHException, Transport
from paramiko.common import MSG_CHANNEL_OPEN, MSG_CHANNEL_OPEN_FAILURE, MSG_DISCONNECT
from paramiko.packet import Packetizer

# As ServerAliveCountMax.
MAX_SILENT_PROBES = 4
READ_AHEAD = 64 * 1024

BROKEN = (SSHException, EOFError, OSError)
"""What paramiko raises when a connection or a channel fails."""

# Without a handler, paramiko prints a traceback for every failure that it also raises.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class _BufferedSocket:
    """paramiko reads each packet in pieces, and each read of a socket is a switch of threads."""

    def __init__(self, sock: socket.socket | Channel) -> None:
        self._sock = sock
        self._ahead = io.BytesIO()
        self.send = sock.send

    def recv(self, size: int) -> bytes:
        if data := self._ahead.read(size):
            return data
        self._ahead = io.BytesIO(self._sock.recv(READ_AHEAD))
        return self._ahead.read(size)

    def close(self) -> None:
        if isinstance(self._sock, socket.socket):
            with suppress(OSError):  # To close it would not wake the threads that wait on it.
                self._sock.shutdown(socket.SHUT_RDWR)
        self._sock.close()


class _Observer(Packetizer):
    """Sees every message pass, and notes what paramiko does not keep."""

    def __init__(self, sock: socket.socket | Channel) -> None:
        super().__init__(_BufferedSocket(sock))  # type: ignore[arg-type]
        self.messages = 0
        self.first_line = self.end_reason = ""
        self.opening = threading.local()
        """`number` is that of the channel that this thread last asked for."""
        self.refusals: dict[int, ChannelException] = {}

    def readline(self, timeout: float) -> str:
        line = super().readline(timeout)
        self.first_line = self.first_line or line
        return line

    def send_message(self, data: Message) -> None:
        if (content := data.asbytes())[0] == MSG_CHANNEL_OPEN:
            fields = Message(content[1:])
            fields.get_binary()  # The channel's type.
            self.opening.number = fields.get_int()
        super().send_message(data)

    def read_message(self) -> tuple[int, Message]:
        kind, message = super().read_message()
        self.messages += 1
        if kind == MSG_CHANNEL_OPEN_FAILURE:
            fields = Message(message.get_remainder())
            number, code = fields.get_int(), fields.get_int()
            self.refusals[number] = ChannelException(code, _text(fields))
        elif kind == MSG_DISCONNECT:
            message.get_int()  # The reason's code.
            self.end_reason = _text(message)
            raise EOFError
        return kind, message


class SshTransport(Transport):
    packetizer: _Observer

    def __init__(self, sock: Any) -> None:
        super().__init__(sock, packetizer_class=_Observer)
        self._sessions: weakref.WeakSet[Channel] = weakref.WeakSet()
        self._sessions_lock = threading.Lock()
        self._ended = threading.Event()

    @property
    def end_reason(self) -> str:
        """Why it ended, if that is known."""
        return self.packetizer.end_reason

    @property
    def first_line(self) -> str:
        """What the other side said first: its version, or why it turns us away."""
        return self.packetizer.first_line

    @property
    def load(self) -> int:
        with self._sessions_lock:
            return sum(not session.closed for session in self._sessions)

    def session(self, seconds: float) -> Channel | None:
        """None if sshd allows no more on this connection."""
        try:
            channel = self._open("session", timeout=seconds)
        except ChannelException:
            return None
        with self._sessions_lock:
            self._sessions.add(channel)
        return channel

    def forward(self, address: str, port: int, seconds: float) -> Channel:
        return self._open("direct-tcpip", (address, port), ("127.0.0.1", 0), timeout=seconds)

    def has_ended(self) -> bool:
        """For use after a channel broke: channels learn of the end a moment before we do."""
        return not self.is_active() or self._ended.wait(0.1)

    def watch(self, probe_seconds: float) -> None:
        """End it when the host falls silent, which TCP takes a quarter of an hour to notice."""
        # paramiko would wake ten times a second for each of hundreds of hosts, to look for the end.
        self.sock.settimeout(None)
        threading.Thread(target=self._watch, args=[probe_seconds], daemon=True).start()

    def run(self) -> None:
        try:
            with suppress(*BROKEN):
                super().run()
        finally:
            self._ended.set()

    def close(self) -> None:
        # Behind a jump host, the socket is a channel, and to close one is to send a message.
        with suppress(*BROKEN):
            super().close()

    def _watch(self, probe_seconds: float) -> None:
        heard = silent = 0
        while not self._ended.wait(probe_seconds):
            silent = silent + 1 if self.packetizer.messages == heard else 0
            heard = self.packetizer.messages
            if silent >= MAX_SILENT_PROBES:
                self.packetizer.end_reason = f"no answer for {probe_seconds * silent:.0f} s"
                self.close()
                return
            # Sending may block for as long as the silence lasts.
            threading.Thread(target=self._probe, daemon=True).start()

    def _probe(self) -> None:
        with suppress(*BROKEN):
            self.global_request("keepalive@openssh.com")

    def _open(self, *arguments: Any, timeout: float) -> Channel:
        """paramiko keeps one error for all threads, so refusals at once would get mixed up."""
        self.packetizer.opening.number = -1
        try:
            return self.open_channel(*arguments, timeout=timeout)  # type: ignore[misc]
        except SSHException as error:
            raise self.packetizer.refusals.pop(self.packetizer.opening.number, error) from None


def _text(fields: Message) -> str:
    return fields.get_binary().decode(errors="replace").strip()
