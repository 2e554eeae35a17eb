"""An SSH agent's keys. paramiko's client knows one socket only, and drops certificates."""

import os
import socket
import sys
import threading
from contextlib import closing
from typing import Any

from paramiko import Message, SSHException
from paramiko.agent import get_agent_connection

# It may wait for a touch or a confirmation.
SIGN_SECONDS = 60
_LIST, _LISTED, _SIGN, _SIGNED = 11, 12, 13, 14
_RSA_FLAGS = {"rsa-sha2-256": 2, "rsa-sha2-512": 4}


class AgentError(Exception):
    """Says what the agent did, without a subject."""


class Agent:
    def __init__(self, path: str | None) -> None:
        """Without a path, the one of SSH_AUTH_SOCK or of Windows."""
        self._path = path or os.environ.get("SSH_AUTH_SOCK")
        # A token signs one thing at a time, and a person confirms one.
        self._turn = threading.Lock()
        self.keys: dict[bytes, str] = {}
        """The comment of each public key and certificate."""
        self.absence = "it holds none"
        """Why there are no keys, if so."""
        try:
            answer = self._ask(bytes([_LIST]), _LISTED)
        except AgentError as error:
            self.absence = str(error)
            return
        for _ in range(answer.get_int()):
            blob = answer.get_binary()
            self.keys[blob] = answer.get_binary().decode(errors="replace")

    def sign(self, key: bytes, data: bytes, algorithm: str) -> bytes:
        request = Message().add_byte(bytes([_SIGN])).add_string(key).add_string(data)
        request.add_int(_RSA_FLAGS.get(algorithm.partition("-cert-")[0], 0))
        return self._ask(request.asbytes(), _SIGNED).get_binary()

    def _ask(self, request: bytes, expected: int) -> Message:
        try:
            with self._turn, closing(self._open()) as connection:
                connection.send(len(request).to_bytes(4) + request)
                answer = _receive(connection, int.from_bytes(_receive(connection, 4)))
        except (OSError, SSHException) as error:
            reason = getattr(error, "strerror", None) or error
            raise AgentError(f"{self._path or 'it'} does not answer: {reason}") from None
        if answer[:1] != bytes([expected]):
            raise AgentError("it refused")
        return Message(answer[1:])

    def _open(self) -> Any:
        if sys.platform == "win32":
            if connection := get_agent_connection():
                return connection
            raise AgentError("neither Pageant nor the ssh-agent service is running")
        if not self._path:
            raise AgentError("SSH_AUTH_SOCK is not set")
        unix = socket.socket(socket.AF_UNIX)
        try:
            unix.settimeout(SIGN_SECONDS)
            unix.connect(self._path)
        except OSError:
            unix.close()
            raise
        return unix


def _receive(connection: Any, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := connection.recv(min(size - len(data), 65536))):
            raise ConnectionError("it hung up")
        data += more
    return data
