"""From pods to the API, and from each API server to the kubelets."""

import http.client
import json
import socket
import ssl
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass

import websocket

from lbforge.balancer.haproxy import API_PORT
from lbforge.cluster.datapath import prober
from lbforge.cluster.datapath.dns import api_address
from lbforge.cluster.datapath.objects import PODS
from lbforge.cluster.datapath.trial import Trial, is_running
from lbforge.errors import LbforgeError
from lbforge.hosts.host import Host
from lbforge.kube.client import Object
from lbforge.kube.nodes import NODES
from lbforge.kube.wire import parse_object
from lbforge.parallel import attempt_each, run_each
from lbforge.plan.findings import Finding, judged, skipped
from lbforge.waiting import wait_until

API, KUBELET, LOGS, EXEC = "api", "kubelet", "logs", "exec"
_BROKEN = (OSError, http.client.HTTPException, websocket.WebSocketException)
_STATUS_STREAM = b"\x03"


@dataclass(frozen=True)
class ApiServer:
    """This one alone, for answers that are not JSON."""

    host: Host
    tls: ssl.SSLContext
    seconds: float

    def text(self, path: str, body: Object | None = None) -> str:
        """Raises the server's message unless it succeeds."""
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
        try:
            with closing(http.client.HTTPConnection("localhost")) as connection:
                connection.sock = self._connect()
                connection.request(method, path, content, {"Content-Type": "application/json"})
                response = connection.getresponse()
                answer = response.read()
        except _BROKEN as error:
            raise _silence(error) from None
        text = answer.decode(errors="replace")
        if response.status >= 300:
            raise LbforgeError((parse_object(answer) or {}).get("message") or text.strip()[:300])
        return text

    def execute(self, path: str) -> None:
        """Raises unless the command exits with 0."""
        status: Object = {}
        try:
            with self._connect() as sock:
                stream = websocket.create_connection(
                    f"wss://localhost{path}", socket=sock, subprotocols=["v4.channel.k8s.io"]
                )
                while not status and isinstance(message := stream.recv(), bytes):
                    if message.startswith(_STATUS_STREAM):
                        status = parse_object(message[1:]) or {}
        except _BROKEN as error:
            raise _silence(error) from None
        if status.get("status") != "Success":
            raise LbforgeError(status.get("message", "the stream ended early"))

    def _connect(self) -> socket.socket:
        sock = self.host.dial(API_PORT)
        sock.settimeout(self.seconds)
        return self.tls.wrap_socket(sock, server_hostname="localhost")


def api_findings(trial: Trial) -> list[Finding]:
    address = api_address(trial)

    def examine(host: str) -> Finding:
        pod = trial.pods[host]
        volumes = [each["name"] for each in pod.document["spec"].get("volumes", ())]
        if not (name := next((v for v in volumes if v.startswith("kube-api-access-")), None)):
            return skipped(API, host, "the cluster gives the pod no token")
        directory = f"{trial.session.paths.kubelet}/pods/{pod.document['metadata']['uid']}"
        volume = f"{directory}/volumes/kubernetes.io~projected/{name}"
        job = pod.prober.in_pod(prober.ask_api, address, volume, trial.timeouts.connection)
        if fault := job.result().fault:
            cause = f"check kube-proxy, and TCP port {API_PORT} of the control-plane hosts"
            fault = f"its pod cannot use the API at {address} ({fault}): {cause}"
        return judged(API, host, fault, f"its pod's token is accepted at {address}")

    return run_each(examine, trial.pods)


def kubelet_findings(
    trial: Trial, nodes: Mapping[str, Object], servers: Mapping[str, ApiServer]
) -> list[Finding]:
    """`logs` through every API server, and `exec` through one after the other."""
    hosts = list(trial.pods)

    def examine(number: int) -> list[Finding]:
        host = hosts[number]
        pod, port = trial.pods[host], nodes[host]["status"]["daemonEndpoints"]["kubeletEndpoint"]
        running, path = is_running(pod.document), f"{PODS}/{pod.name}"
        if running:
            pod.prober.on_host(prober.say, trial.id).result()

        def read(server: ApiServer) -> None:
            if not running:
                server.text(f"{NODES}/{host}/proxy/healthz")
                return
            wait_until(
                lambda: None if trial.id in server.text(f"{path}/log") else "it is empty",
                seconds=server.seconds,
                failure="the pod's output did not reach its log",
            )

        def verdict(name: str, failures: Mapping[str, LbforgeError | None]) -> Finding:
            failed = {server: error.message for server, error in failures.items() if error}
            fault = None
            if failed:
                reason = next(iter(failed.values()))
                fault = f"fails through the API server on {', '.join(failed)} ({reason})"
                if "no answer" in reason or "dial" in reason:
                    fault += f": a firewall probably blocks TCP port {port['Port']} of its kubelet"
            return judged(name, host, fault, f"works through {', '.join(failures)}")

        def logs() -> Finding:
            outcomes = dict(zip(servers, attempt_each(read, servers.values()), strict=True))
            return verdict(LOGS if running else KUBELET, outcomes)

        def execute() -> Finding:
            chosen = list(servers)[number % len(servers)]
            command = f"{path}/exec?command=/pause&command=--version&stdout=true&stderr=true"
            return verdict(EXEC, {chosen: attempt_each(servers[chosen].execute, [command])[0]})

        if running:
            return run_each(lambda work: work(), (logs, execute))
        reason = "AlwaysPullImages keeps the pod's container from starting"
        return [logs(), *(skipped(name, host, reason) for name in (LOGS, EXEC))]

    found = run_each(examine, range(len(hosts)), workers=16) if servers else []
    return [finding for own in found for finding in own]


def _silence(error: Exception) -> LbforgeError:
    is_timeout = isinstance(error, TimeoutError | websocket.WebSocketTimeoutException)
    return LbforgeError("no answer" if is_timeout else str(error)[-300:] or type(error).__name__)
