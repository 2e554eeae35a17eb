"""The stand-in as a whole: each host's Docker, and a port for every process that it "starts"."""

import asyncio
import resource
import socket
import ssl
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial

from benchmarks.fleet.docker import Container, Docker
from benchmarks.fleet.hosts import Hosts
from benchmarks.fleet.kubernetes import Kubernetes
from benchmarks.fleet.wire import Answer, Handler, Record, Request, converse
from lbforge.pki.certificates import KeyPair
from lbforge.pki.tls import load_key_pair
from lbforge.plan.container import FILES_LABEL, VERSION_LABEL

# Each process's port and health path, and the stem of its certificate if it speaks TLS.
PROCESSES = {
    "etcd": (2379, "health", "member"),
    "kube-apiserver": (6443, "readyz", "server"),
    "kube-controller-manager": (10257, "healthz", "server"),
    "kube-scheduler": (10259, "healthz", "server"),
    "kubelet": (10248, "healthz", None),
    "kube-proxy": (10256, "livez", None),
    "lbforge-haproxy": (6445, "healthz", None),
    "lbforge-agent": (6446, "healthz", None),
    "lbforge-containerd": (6447, "v1/metrics", None),
    "lbforge-vips": (6449, "healthz", None),
    "lbforge-backup": (6452, "healthz", None),
}


class StandIn:
    """Serves from one thread until the process ends."""

    def __init__(self, hosts: Hosts, images: Collection[str]) -> None:
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        self._hosts, self._record = hosts, Record()
        self._kubernetes = Kubernetes(self._record)
        self._etcd_members: list[dict[str, object]] = []
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._dockers = [
            Docker(name, hosts.path(name, "etc/lbforge"), images, self._record, self._start)
            for name in hosts.addresses
        ]
        for docker in self._dockers:
            path = hosts.path(docker.host, "run/docker.sock")
            listener = socket.create_server(str(path), family=socket.AF_UNIX)  # type: ignore[arg-type]
            path.chmod(0o666)
            self._serve(f"{docker.host}: Docker", listener, docker.answer)

    @contextmanager
    def recording(self) -> Iterator[Record]:
        """A request that the stand-in does not know is fatal, even if lbforge got over it."""
        self._record.visits.clear()
        self._record.changes.clear()
        try:
            yield self._record
        finally:
            if faults := list(dict.fromkeys(self._record.faults)):
                sys.exit("\n".join(["The stand-in lacks something:", *faults[:10]]))

    def due_visits(self) -> set[tuple[str, str]]:
        assert all("kubelet" in docker.containers for docker in self._dockers)
        return {
            (docker.host, what)
            for docker in self._dockers
            for what in ("containers", "files", *docker.containers)
        }

    def _start(self, docker: Docker, container: Container) -> None:
        name, labels = container["Name"][1:], container["Config"]["Labels"]
        port, _, stem = PROCESSES[name]
        tls = None
        if stem:
            tls, path = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), f"{labels[FILES_LABEL]}/{stem}"
            halves = (docker.files[f"{path}.{half}"][0].decode() for half in ("crt", "key"))
            load_key_pair(tls, KeyPair(*halves))
        listener = self._hosts.listen(docker.host, port)
        self._serve(f"{docker.host}: {name}", listener, partial(self._ask, docker.host, name), tls)
        if name == "kubelet":
            self._kubernetes.register(docker.host, labels[VERSION_LABEL])
        if name == "etcd":
            self._hosts.path(docker.host, "var/lib/etcd/member").mkdir(parents=True)
            url = f"https://{self._hosts.addresses[docker.host]}:2380"
            member = {"ID": len(self._etcd_members) + 1, "name": f"etcd-{docker.host}"}
            self._etcd_members.append({**member, "peerURLs": [url]})

    def _ask(self, host: str, process: str, request: Request) -> Answer | None:
        path = "/".join(request.path)
        if (request.method, path) == ("GET", PROCESSES[process][1]):
            self._record.visits.add((host, process))
            return 200, b"ok"
        if (process, path) == ("etcd", "v3/cluster/member/list"):
            return 200, {"members": self._etcd_members}
        return self._kubernetes.answer(request) if process == "kube-apiserver" else None

    def _serve(
        self,
        place: str,
        listener: socket.socket,
        handler: Handler,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        talk = partial(converse, place, handler, self._record)
        server = asyncio.start_server(talk, sock=listener, ssl=tls)
        asyncio.run_coroutine_threadsafe(server, self._loop)
