"""A management cluster: a real etcd, API server and controller manager, and no nodes.

It has no load-balancer controller. `Controller` plays that part, as far as lbforge can see it.
"""

import base64
import ctypes
import os
import select
import socket
import socketserver
import subprocess
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import yaml

from lbforge.cluster.management.connection import connect
from lbforge.cluster.management.kubeconfig import read_context
from lbforge.errors import LbforgeError
from lbforge.images import store
from lbforge.images.catalog import image_set
from lbforge.kube.apply import apply_all
from lbforge.kube.client import ApiError
from lbforge.lab.software.mirror import lab_image_settings, lab_versions
from lbforge.lab.software.supplies import prepare_images
from lbforge.lab.system import architecture
from lbforge.pki.certificates import Subject
from lbforge.pki.keyring import new_keyring
from lbforge.progress import Progress
from tests.lab.harness import NEW, eventually, run
from tests.lab.observers import CLONE_NEWNET

SERVER = "https://127.0.0.1:16443"
TENANT_TOKEN = "the-tenants-secret-token"
MOST_ROUNDS = 10_000


@contextmanager
def network_of(pid):
    """Move this thread, and so all that it starts, into a process's network; None is a new one."""
    libc = ctypes.CDLL(None, use_errno=True)

    def check(result):
        assert result == 0, os.strerror(ctypes.get_errno())

    with Path("/proc/thread-self/ns/net").open() as home:
        if pid is None:
            check(libc.unshare(CLONE_NEWNET))
        else:
            with Path(f"/proc/{pid}/ns/net").open() as namespace:
                check(libc.setns(namespace.fileno(), CLONE_NEWNET))
        try:
            run(["ip", "link", "set", "lo", "up"])
            yield
        finally:
            check(libc.setns(home.fileno(), CLONE_NEWNET))


class Management:
    def __init__(self, directory):
        self.directory = directory
        self.keyring = new_keyring()
        self.admin = self.keyring.issue(Subject("test", "admin", group="system:masters"))

    def kubeconfig(self, name, user, **cluster):
        cluster = {"server": SERVER, "certificate-authority-data": b64(self.keyring.ca())} | cluster
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "management",
            "contexts": [{"name": "management", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user}],
        }
        path = self.directory / name
        path.write_text(yaml.safe_dump(document))
        return path

    def add_tenant(self, namespace, resources=("services", "endpointslices", "endpoints")):
        """A namespace in which TENANT_TOKEN has the rights that the manual lists, and no more."""
        rbac, metadata = "rbac.authorization.k8s.io", {"name": "lbforge", "namespace": namespace}
        rules = [
            {
                "apiGroups": ["", "discovery.k8s.io"],
                "resources": list(resources),
                "verbs": ["get", "create", "patch", "delete"],
            },
            {"apiGroups": [""], "resources": ["events"], "verbs": ["list"]},
        ]
        binding = {
            "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "lbforge"},
            "subjects": [{"apiGroup": rbac, "kind": "User", "name": "tenant"}],
        }
        common = {"apiVersion": f"{rbac}/v1", "metadata": metadata}
        apply_all(
            self.api,
            [
                {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}},
                {**common, "kind": "Role", "rules": rules},
                {**common, "kind": "RoleBinding", **binding},
            ],
        )
        attributes = {"namespace": namespace, "resource": "services", "verb": "get"}
        review = {"spec": {"user": "tenant", "resourceAttributes": attributes}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        eventually(lambda: self.api.create(path, review)["status"]["allowed"], 30, 0.02)

    def services(self, namespace):
        return self.api.items(f"/api/v1/namespaces/{namespace}/services")

    def slices(self, namespace):
        return self.api.items(f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices")

    def endpoints(self, namespace):
        return self.api.items(f"/api/v1/namespaces/{namespace}/endpoints")

    def everything(self, namespace):
        return self.services(namespace) + self.slices(namespace) + self.endpoints(namespace)

    def backends(self, namespace):
        return [e["addresses"][0] for s in self.slices(namespace) for e in s["endpoints"] or ()]


def b64(text):
    return base64.b64encode(text.encode()).decode()


def service_path(service):
    return "/api/v1/namespaces/{namespace}/services/{name}".format(**service["metadata"])


@contextmanager
def started_management(directory, pid=None):
    """It runs in `network_of(pid)`, as does the block. The programs come from the lab's images."""
    management, root = Management(directory), directory / "root"
    _unpack_images(root)
    keyring = management.keyring
    names = ("127.0.0.1", "::1", "management.example")
    serving = keyring.issue(Subject("test", "server", server_names=names, client=False))
    admin = {
        "client-certificate-data": b64(management.admin.certificate),
        "client-key-data": b64(management.admin.key),
    }
    management.admin_kubeconfig = management.kubeconfig("admin.yml", admin)
    management.tenant_kubeconfig = management.kubeconfig("tenant.yml", {"token": TENANT_TOKEN})
    files = {
        "etc/hosts": "127.0.0.1 localhost\n",
        "ca.pem": keyring.ca(),
        "serving.pem": serving.certificate + serving.key,
        "signing.pem": keyring.service_account_key,
        "tokens.csv": f"{TENANT_TOKEN},tenant,1\n",
        "admin.yml": management.admin_kubeconfig.read_text(),
    }
    for name, text in files.items():
        (root / name).write_text(text)

    with network_of(pid), ExitStack() as stack:

        def start(program, flags):
            log = stack.enter_context((directory / f"{program}.log").open("w"))
            command = ["chroot", root, f"/usr/local/bin/{program}", *flags.split()]
            process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(process.kill)

        def is_ready():
            with suppress(LbforgeError):
                return management.api.find("/api/v1/namespaces/default/services/kubernetes")

        start("etcd", "--data-dir=/etcd --unsafe-no-fsync")
        start(
            "kube-apiserver",
            """--etcd-servers=http://127.0.0.1:2379 --secure-port=16443
            --advertise-address=198.18.0.1 --endpoint-reconciler-type=none
            --service-cluster-ip-range=10.96.0.0/24,fd00:96::/112
            --tls-cert-file=/serving.pem --tls-private-key-file=/serving.pem
            --client-ca-file=/ca.pem --token-auth-file=/tokens.csv --authorization-mode=RBAC
            --service-account-issuer=test --service-account-key-file=/signing.pem
            --service-account-signing-key-file=/signing.pem""",
        )
        context = read_context(management.admin_kubeconfig, None)
        management.api = stack.enter_context(closing(connect(context)))
        eventually(is_ready, 60)
        start(
            "kube-controller-manager",
            """--kubeconfig=/admin.yml --leader-elect=false --secure-port=0
            --controllers=endpoint,endpointslice,endpointslicemirroring,garbagecollector""",
        )
        yield management


def _unpack_images(root):
    settings = lab_image_settings()
    versions = lab_versions(NEW)
    references = [image_set(versions, settings)[kind] for kind in ("etcd", "kubernetes")]
    if not all(store.find(reference, architecture()) for reference in references):
        prepare_images([versions], settings, Progress())
    images = [store.find(reference, architecture()) for reference in references]
    root.mkdir()
    for layer in dict.fromkeys(layer for image in images for layer in image.layers):
        run(["tar", "--extract", "--gzip", f"--file={layer}", f"--directory={root}"])


class Controller:
    """Gives each Service the address that it asks for, or any, if the pool has it free."""

    def __init__(self, management, namespaces, pool):
        self._management, self._namespaces, self.pool = management, namespaces, list(pool)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def _run(self):
        for _ in range(MOST_ROUNDS):
            with suppress(ApiError):  # The Service changed meanwhile.
                self._allocate()
            if self._stop.wait(0.1):
                return

    def _allocate(self):
        services = [s for name in self._namespaces for s in self._management.services(name)]
        taken = {address_of(service) for service in services}
        for service in services:
            metadata, spec = service["metadata"], service["spec"]
            annotated = metadata.get("annotations", {}).get("metallb.io/loadBalancerIPs")
            asked = spec.get("loadBalancerIP", annotated)
            if spec["type"] != "LoadBalancer" or (address_of(service) and not asked):
                continue
            is_ipv6 = spec["ipFamilies"] == ["IPv6"]
            for address in self.pool:
                if (
                    address not in taken
                    and asked in (None, address)
                    and is_ipv6 == (":" in address)
                ):
                    taken.add(address)
                    body = {
                        "metadata": {"resourceVersion": metadata["resourceVersion"]},
                        "status": {"loadBalancer": {"ingress": [{"ip": address}]}},
                    }
                    self._management.api.patch(f"{service_path(service)}/status", body)
                    break


@contextmanager
def forwarding(management, namespace, address, port):
    """The balancer's data path: each connection goes to what the EndpointSlice lists by then."""

    class Listener(socketserver.ThreadingTCPServer):
        allow_reuse_address = True

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            (listing,) = management.slices(namespace)
            backend = listing["endpoints"][0]["addresses"][0], listing["ports"][0]["port"]
            with suppress(OSError), socket.create_connection(backend, 10) as server:
                other = {server: self.request, self.request: server}
                while ready := select.select(list(other), [], [], 30)[0]:
                    if not (data := ready[0].recv(65536)):
                        return
                    other[ready[0]].sendall(data)

    run(["ip", "address", "add", address, "dev", "lo"])
    with Listener((address, port), Relay) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield
        finally:
            relay.shutdown()
            run(["ip", "address", "delete", f"{address}/32", "dev", "lo"])


def address_of(service):
    return service["status"]["loadBalancer"].get("ingress", [{}])[0].get("ip")
