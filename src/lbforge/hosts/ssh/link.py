"""One SSH connection that keeps sshd's reasons, which paramiko only logs, and notices silence."""

import io
import logging
import socket
import threading
import weakref
from contextlib import suppress
from typing import Any

from paramiko import Channel, ChannelException, Message, SSHException, Transport
from paramiko.packet import Packetizer

# As ServerAliveInterval and ServerAliveCountMax.
PROBE_SECONDS = 15.0
MAX_SILENT_PROBES = 4
READ_AHEAD = 64 * 1024

BROKEN = (SSHException, EOFError, OSError)
"""What paramiko raises when a connection or a channel fails."""

# Without a handler, paramiko prints a traceback for every failure that it also raises.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class _Wire:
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


class _Listener(Packetizer):
    messages = 0
    first_line = ""

    def __init__(self, sock: socket.socket | Channel) -> None:
        super().__init__(_Wire(sock))  # type: ignore[arg-type]

    def readline(self, timeout: float) -> str:
        line = super().readline(timeout)
        self.first_line = self.first_line or line
        return line

    def read_message(self) -> tuple[int, Message]:
        message = super().read_message()
        self.messages += 1
        return message


class Link(Transport):
    packetizer: _Listener

    def __init__(self, sock: Any) -> None:
        super().__init__(sock, packetizer_class=_Listener)
        self.farewell = ""
        """Why it ended, if that is known."""
        self._sessions: weakref.WeakSet[Channel] = weakref.WeakSet()
        self._refusals: dict[int, ChannelException] = {}
        self._opening = threading.local()
        self._ended = threading.Event()

    @property
    def first_line(self) -> str:
        """What the other side said first: its version, or why it turns us away."""
        return self.packetizer.first_line

    @property
    def load(self) -> int:
        with self.lock:
            return sum(not session.closed for session in self._sessions)

    def session(self, seconds: float) -> Channel | None:
        """None if sshd allows no more on this connection."""
        try:
            channel = self._open("session", timeout=seconds)
        except ChannelException:
            return None
        with self.lock:
            self._sessions.add(channel)
        return channel

    def forward(self, address: str, port: int, seconds: float) -> Channel:
        return self._open("direct-tcpip", (address, port), ("127.0.0.1", 0), timeout=seconds)

    def has_ended(self) -> bool:
        """For use after a channel broke: channels learn of the end a moment before we do."""
        return not self.is_active() or self._ended.wait(0.1)

    def watch(self) -> None:
        """End it when the host falls silent, which TCP takes a quarter of an hour to notice."""
        # paramiko would wake ten times a second to look for the end, on each of hundreds of links.
        self.sock.settimeout(None)
        threading.Thread(target=self._watch, daemon=True).start()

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

    def _watch(self) -> None:
        heard = silent = 0
        while not self._ended.wait(PROBE_SECONDS):
            silent = silent + 1 if self.packetizer.messages == heard else 0
            heard = self.packetizer.messages
            if silent >= MAX_SILENT_PROBES:
                self.farewell = f"no answer for {PROBE_SECONDS * silent:.0f} s"
                self.close()
                return
            # Sending may block for as long as the silence lasts.
            threading.Thread(target=self._probe, daemon=True).start()

    def _probe(self) -> None:
        with suppress(*BROKEN):
            self.global_request("keepalive@openssh.com")

    def _open(self, *arguments: Any, timeout: float) -> Channel:
        """paramiko keeps one error for all threads, so refusals at once would get mixed up."""
        self._opening.number = -1
        try:
            return self.open_channel(*arguments, timeout=timeout)  # type: ignore[misc]
        except SSHException as error:
            raise self._refusals.pop(self._opening.number, error) from None

    def _next_channel(self) -> int:
        number: int = super()._next_channel()  # type: ignore[misc]
        self._opening.number = number
        return number

    def _parse_channel_open_failure(self, m: Message) -> None:
        fields = Message(m.get_remainder())
        number, code = fields.get_int(), fields.get_int()
        self._refusals[number] = ChannelException(code, _text(fields))
        super()._parse_channel_open_failure(m)  # type: ignore[misc]

    def _parse_disconnect(self, m: Message) -> None:
        m.get_int()
        self.farewell = _text(m)


def _text(fields: Message) -> str:
    return fields.get_binary().decode(errors="replace").strip()
