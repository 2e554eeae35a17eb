"""The Docker SDK over `docker system dial-stdio`, which needs no forwarding from sshd."""

import http.client
import json
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import docker
import requests
import urllib3
from docker.errors import APIError
from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection

from lbforge.hosts.docker import pipelining
from lbforge.hosts.errors import DockerHungUpError, HostError, UnreachableError
from lbforge.hosts.ssh.bridge import as_socket
from lbforge.hosts.ssh.client import SshConnection
from lbforge.tracing import traced

REQUEST_SECONDS = 60
# Each connection is an SSH session, and sshd allows ten by default.
KEPT_CONNECTIONS = 2
_CUT_OFF = (requests.ConnectionError, requests.exceptions.ChunkedEncodingError)


class _DialingAdapter(HTTPAdapter):
    def __init__(self, ssh: SshConnection, command: Sequence[str]) -> None:
        super().__init__()
        self._ssh = ssh

        class Connection(HTTPConnection):
            def _new_conn(self) -> socket.socket:
                self._channel = ssh.start(command)
                return as_socket(self._channel)

            @property
            def is_connected(self) -> bool:
                # The socket hears of its channel's end a moment later.
                return super().is_connected and not self._channel.closed

        self._pool = urllib3.HTTPConnectionPool("docker", maxsize=KEPT_CONNECTIONS)
        self._pool.ConnectionCls = Connection

    def get_connection_with_tls_context(self, *_: Any, **__: Any) -> urllib3.HTTPConnectionPool:
        return self._pool

    def send(self, *arguments: Any, **options: Any) -> requests.Response:
        """Where the SSH connection is at fault, Docker is not blamed, also within a long body."""
        blame_connection = self._ssh.suspect("during a request to Docker")
        try:
            response = super().send(*arguments, **options)
        except _CUT_OFF:
            blame_connection()
            raise
        unguarded = response.iter_content

        def chunks(*arguments: Any, **options: Any) -> Iterator[Any]:
            try:
                yield from unguarded(*arguments, **options)
            except _CUT_OFF:
                blame_connection()
                raise

        response.iter_content = chunks  # type: ignore[method-assign]
        return response

    def get_all(self, paths: Sequence[str]) -> list[tuple[int, bytes]]:
        """The answers that came before any break."""
        answers: list[tuple[int, bytes]] = []
        connection: Any = self._pool._get_conn()
        try:
            if connection.sock is None:
                connection.connect()
            connection.sock.settimeout(REQUEST_SECONDS)
            for answer in pipelining.get_all(connection.sock, paths):
                answers.append(answer)
        except TimeoutError:
            raise requests.Timeout from None
        except (OSError, http.client.HTTPException):
            pass
        finally:
            if len(answers) < len(paths):
                connection.close()
            self._pool._put_conn(connection)
        return answers

    def close(self) -> None:
        self._pool.close()


class SshEngine(docker.APIClient):
    def __init__(self, ssh: SshConnection, docker_socket: str, api_version: str) -> None:
        super().__init__("tcp://docker:2375", version=api_version, timeout=REQUEST_SECONDS)
        self.host_name = ssh.name
        # The workstation's proxy settings have no say over an SSH channel.
        self.trust_env = False
        command = dial_stdio(f"unix://{docker_socket}")
        self._dialer = _DialingAdapter(ssh, command)
        self.mount("http://", self._dialer)

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        # Without the query, which holds a build's proxy settings.
        path = request.path_url.partition("?")[0]
        with traced(f"{self.host_name}: Docker {request.method} {path}") as trace:
            response = super().send(request, **options)
            trace.outcome = response.status_code
        return response

    def use_api_version(self, version: str) -> None:
        self._version = version

    def fetch(self, path: str, /, **query: str) -> requests.Response:
        """A whole response. The SDK's own streaming calls would wait without a deadline."""
        url = f"{self.base_url}/v{self.api_version}{path}"
        return self.get(url, params=query, timeout=self.timeout)

    def inspect_at_once(self, ids: Sequence[str]) -> dict[str, dict[str, Any]]:
        """In one round trip. Those that it leaves out have to be asked for singly."""
        paths = [f"/v{self.api_version}/containers/{id_}/json" for id_ in ids]
        found = self.get_at_once(paths, f"{len(ids)} containers")
        return {id_: found[path] for id_, path in zip(ids, paths, strict=True) if path in found}

    def get_at_once(self, paths: Sequence[str], what: str) -> dict[str, dict[str, Any]]:
        """The successful answers, by path."""
        with traced(f"{self.host_name}: Docker GET {what}"):
            answers = zip(paths, self._dialer.get_all(paths), strict=False)
        return {path: json.loads(content) for path, (status, content) in answers if status == 200}

    @contextmanager
    def doing(self, action: str) -> Iterator[None]:
        """Give Docker's and the connection's failures the host and the action."""
        try:
            yield
        except (APIError, requests.HTTPError) as error:
            reason = getattr(error, "explanation", None) or error
            raise HostError(f"{self.host_name}: Docker could not {action}: {reason}") from None
        except requests.Timeout:
            raise UnreachableError(f"{self.host_name}: Docker did not {action} in time") from None
        except requests.RequestException:
            raise DockerHungUpError(
                f"{self.host_name}: the connection broke while Docker was asked to {action}"
            ) from None


def dial_stdio(url: str) -> list[str]:
    """A command that joins its stdin and stdout to any socket, not only to Docker's."""
    unset = [f"-u{name}" for name in ("DOCKER_TLS", "DOCKER_TLS_VERIFY", "DOCKER_CONTEXT")]
    return ["env", *unset, "docker", "--host", url, "system", "dial-stdio"]
