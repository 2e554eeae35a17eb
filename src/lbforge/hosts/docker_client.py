"""The Docker SDK over `docker system dial-stdio`, which needs no forwarding from sshd."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import docker
import requests
import urllib3
from docker.errors import APIError
from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection

from lbforge.hosts.errors import DockerHungUpError, HostError, UnreachableError
from lbforge.hosts.ssh.channel_socket import as_socket
from lbforge.hosts.ssh.client import SshConnection, retry_dropped
from lbforge.tracing import traced

REQUEST_SECONDS = 60
# Each connection is an SSH session, and sshd allows ten by default.
KEPT_CONNECTIONS = 2
_CUT_OFF = (requests.ConnectionError, requests.exceptions.ChunkedEncodingError)


class SshAdapter(HTTPAdapter):
    """The connections to one host's Docker."""

    def __init__(self, ssh: SshConnection, docker_socket: str) -> None:
        super().__init__()
        self.ssh = ssh
        self.url = url = f"unix://{docker_socket}"

        class Connection(HTTPConnection):
            def connect(self) -> None:
                self.channel = ssh.start(dial_stdio(url))
                self.sock = as_socket(self.channel)

            @property
            def is_connected(self) -> bool:
                # The socket hears of its channel's end a moment later.
                return super().is_connected and not self.channel.closed

        self._pool = urllib3.HTTPConnectionPool("docker", maxsize=KEPT_CONNECTIONS)
        self._pool.ConnectionCls = Connection

    def get_connection_with_tls_context(self, *_: Any, **__: Any) -> urllib3.HTTPConnectionPool:
        return self._pool

    def send(self, *arguments: Any, **options: Any) -> requests.Response:
        """Where the SSH connection is at fault, Docker is not blamed, also within a long body."""
        blame_connection = self.ssh.suspect("during a request to Docker")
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

    def close(self) -> None:
        self._pool.close()


class SshEngine(docker.APIClient):
    def __init__(self, adapter: SshAdapter, api_version: str) -> None:
        super().__init__("tcp://docker:2375", version=api_version, timeout=REQUEST_SECONDS)
        self.host_name = adapter.ssh.name
        # The workstation's proxy settings have no say over an SSH channel.
        self.trust_env = False
        self.mount("http://", adapter)
        self._ssh, self._socket_url = adapter.ssh, adapter.url

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        # Without the query, which holds a build's proxy settings.
        path = request.path_url.partition("?")[0]
        with traced(f"{self.host_name}: Docker {request.method} {path}") as trace:
            response = super().send(request, **options)
            trace.outcome = response.status_code
        return response

    def fetch(self, path: str, /, **query: str) -> requests.Response:
        """A whole response. The SDK's own streaming calls would wait without a deadline."""
        url = f"{self.base_url}/v{self.api_version}{path}"
        return self.get(url, params=query, timeout=self.timeout)

    @retry_dropped
    def inspect_at_once(self, ids: Sequence[str]) -> dict[str, dict[str, Any]]:
        """By Docker's client, as the API would take a round trip for each container.

        One that it leaves out may still exist: only the API tells absence from failure.
        """
        client = docker_command(self._socket_url, f"DOCKER_API_VERSION={self.api_version}")
        with traced(f"{self.host_name}: docker inspect of {len(ids)} containers"):
            output = self._ssh.run([*client, "container", "inspect", *ids])
        try:
            return {container["Id"]: container for container in json.loads(output)}
        except ValueError:
            return {}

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
    return [*docker_command(url), "system", "dial-stdio"]


def docker_command(url: str, *environment: str) -> list[str]:
    unset = [f"-u{name}" for name in ("DOCKER_TLS", "DOCKER_TLS_VERIFY", "DOCKER_CONTEXT")]
    return ["env", *unset, *environment, "docker", "--host", url]
