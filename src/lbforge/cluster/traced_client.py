"""The workstation's Kubernetes client. Apart from `kube`, which goes into the agent's image."""

from http.client import HTTPResponse

from lbforge.kube.client import KubeClient
from lbforge.kube.connections import Connection
from lbforge.kube.wire import Request
from lbforge.tracing import traced


class TracedKubeClient(KubeClient):
    def _exchange(self, request: Request) -> tuple[Connection, HTTPResponse, bytes]:
        with traced(f"Kubernetes {request}") as trace:
            connection, response, content = super()._exchange(request)
            trace.outcome = f"{response.status} from server {connection.server + 1}"
        return connection, response, content
