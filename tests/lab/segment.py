"""Hosts on one switch that run only their planned HAProxy and keepalived, from the real image.

They are bare namespaces and start in a second. A second HAProxy on each stands in for the API
server: it has the real one's port, wildcard address and port sharing, and names its host.
"""

import http.client
import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from lbforge.images import store
from lbforge.images.catalog import image_set
from lbforge.lab.software.mirror import lab_image_settings, lab_versions
from lbforge.lab.software.supplies import prepare_images
from lbforge.lab.system import architecture
from lbforge.pki.certificates import Subject
from lbforge.pki.tls import client_context
from lbforge.progress import Progress
from lbforge.services import haproxy, keepalived
from lbforge.services.cluster import USUAL_PATH
from lbforge.services.process import File
from tests.lab.harness import eventually
from tests.unit.agent.namespaces import Namespace
from tests.unit.plan.clusters import CONTROL, STATE, make_cluster, processes

VIP, VIP6 = "192.0.2.200", "2001:db8::200"
STAND_IN = """\
defaults
    mode http
    timeout client 1m
    timeout server 1m
    timeout connect 1s
    timeout tarpit 2s
frontend api
    bind :::6443 v4v6 ssl crt /etc/lbforge/server.pem
    http-request tarpit deny_status 200 if {{ path /slow }}
    http-request return status 200 content-type text/plain lf-string "{name} %[src]"
"""
# As Docker does it: PID 1 of its own namespace, with its files mounted and few capabilities.
LAUNCH = """
root=$1 own=$2 shared=$3 capabilities=$4; shift 4
mount -t proc proc "$root/proc"; mount --rbind /dev "$root/dev"
mount -t tmpfs tmpfs "$root/run"; mkdir -p "$root/run/lbforge"
mount --bind "$shared" "$root/run/lbforge"
mount --bind "$own/files" "$root/etc/lbforge"; mount --bind "$own/live" "$root/etc/lbforge-live"
exec chroot "$root" setpriv "--bounding-set=$capabilities" "$@"
"""


def unpack_balancer_image(directory):
    settings = lab_image_settings()
    versions = lab_versions()
    prepare_images([versions], settings, Progress())
    for layer in store.find(image_set(versions, settings)["balancer"], architecture()).layers:
        subprocess.run(["tar", "-xzf", layer, "-C", directory], check=True)
    for mount_point in ("etc/lbforge", "etc/lbforge-live"):
        (directory / mount_point).mkdir()
    return directory


def name_of(pid):
    return Path(f"/proc/{pid}/comm").read_text().strip()


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


class Host(Namespace):
    def __init__(self, segment, name, number):
        super().__init__()
        self.segment, self.name, self.address = segment, name, f"192.0.2.{number}"
        self.cable, self.directory = f"port{number}", segment.directory / f"host{number}"
        self.shared = self.directory / "shared"
        self.sockets = self.shared / "haproxy"
        self.sockets.mkdir(parents=True)
        # As the agent leaves it once it has heard from the API.
        self.nodes = self.shared / "nodes" / "addresses"
        self.nodes.parent.mkdir()
        self.nodes.touch()
        self.running = {}
        self.sh(f"""
            ip link add eth0 type veth peer name {self.cable} netns {segment.switch.path}
            ip address add {self.address}/24 dev eth0
            ip address add 2001:db8::{number}/64 dev eth0 nodad
            ip link set eth0 up
        """)
        segment.switch.sh(f"ip link set {self.cable} arp off master lan up")

    def write(self, process):
        live = {**process.live_files, **process.seed_files}
        for kind, files in (("files", process.files), ("live", live)):
            (directory := self.directory / process.name / kind).mkdir(parents=True, exist_ok=True)
            for name, file in files.items():
                (directory / name).write_text(file.content)
                (directory / name).chmod(file.mode)

    def start(self, process):
        self.write(process)
        own = self.directory / process.name
        granted = [f"+{name.lower()}" for name in process.capabilities or ()]
        capabilities = ",".join(["-all", *granted]) if granted else "-net_admin"
        command = ["unshare", "--mount", "--pid", "--kill-child", "sh", "-ec", LAUNCH, "launch"]
        command += [self.segment.image, own, self.shared, capabilities, *process.command]
        environment = dict(entry.split("=", 1) for entry in process.environment)
        with (own / "log").open("a") as log:
            self.running[process.name] = self.call(
                subprocess.Popen,
                command,
                env={"PATH": USUAL_PATH, **environment},
                stdout=log,
                stderr=log,
            )

    def pid(self, name):
        return children(self.running[name].pid)[0]

    def stop(self, name, sent=signal.SIGKILL):
        with suppress(IndexError, FileNotFoundError, ProcessLookupError):
            os.kill(self.pid(name), sent)
        return self.running.pop(name).wait(60)

    def log(self, name):
        return (self.directory / name / "log").read_text()

    def get(self, port, path):
        def fetch():
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=10)
            try:
                connection.request("GET", path)
                return connection.getresponse().read().decode().strip()
            except (OSError, http.client.HTTPException) as error:
                return repr(error)
            finally:
                connection.close()

        return self.call(fetch)

    def state(self):
        return self.get(keepalived.HEALTH_PORT, "/healthz").removeprefix("VRRP state ")

    def nft(self, arguments):
        return self.sh(f"chroot {self.segment.image} nft {arguments}")

    def has(self, address):
        return bool(self.sh(f"ip -o address show to {address}"))

    def unplug(self):
        self.segment.switch.sh(f"ip link set {self.cable} nomaster")

    def plug_in(self):
        self.segment.switch.sh(f"ip link set {self.cable} master lan")

    def close(self):
        for name in list(self.running):
            self.stop(name)
        super().close()


class Group:
    """One cluster's control-plane hosts."""

    def __init__(self, segment, count, address, **endpoint):
        self.segment, self.address, self.port = segment, address, endpoint.get("port", 6443)
        self.endpoint = {"host": address, **endpoint}
        self.hosts = [segment.add_host(f"cp{n}") for n in range(1, count + 1)]
        self.tls = client_context(STATE.keyring.ca(), STATE.keyring.issue(Subject("", "client")))

    def plan(self, host):
        nodes = {h.name: {"role": CONTROL, "address": h.address} for h in self.hosts}
        planned = processes(make_cluster(nodes, control_plane_endpoint=self.endpoint), host.name)
        pair = STATE.keyring.issue(Subject(host.name, "api", server_names=(self.address,)))
        planned["api"] = replace(
            planned[haproxy.NAME],
            name="api",
            command=("haproxy", "-db", "-f", "/etc/lbforge/api.cfg"),
            files={
                "api.cfg": File(STAND_IN.format(name=host.name)),
                "server.pem": File(pair.certificate + pair.key),
            },
        )
        return planned

    def boot(self, *hosts):
        for host in hosts or self.hosts:
            planned = self.plan(host)
            for name in ("api", haproxy.NAME, keepalived.NAME):
                host.start(planned[name])

    def holders(self):
        return [host for host in self.hosts if host.has(self.address)]

    def settled(self):
        """The one holder, once every other host stands by."""

        def holder():
            states = sorted(host.state() for host in self.hosts)
            assert states == ["BACKUP"] * (len(self.hosts) - 1) + ["MASTER"]
            holders = self.holders()
            assert len(holders) == 1
            return holders[0]

        return eventually(holder, 30, 0.1)

    def request(self, path="/", timeout=20):
        """For a thread in the switch's namespace. Gives who answered, and whom they saw ask."""
        connection = http.client.HTTPSConnection(
            self.address, self.port, context=self.tls, timeout=timeout
        )
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            assert response.status == 200
            return response.read().decode().replace("::ffff:", "").split()
        finally:
            connection.close()

    def ask(self):
        return self.segment.switch.call(self.request)


class Segment:
    def __init__(self, image, directory, stack):
        self.image, self.directory, self._stack, self._count = image, directory, stack, 0
        self.switch = Namespace()
        stack.callback(self.switch.close)
        self.switch.sh("""
            ip link add lan address 02:00:00:00:00:fe up type bridge mcast_snooping 0
            ip address add 192.0.2.254/24 dev lan
            ip address add 2001:db8::254/64 dev lan nodad
        """)

    def add_host(self, name):
        self._count += 1
        host = Host(self, name, self._count)
        self._stack.callback(host.close)
        return host

    def cluster(self, count=3, address=VIP, **endpoint):
        group = Group(self, count, address, **endpoint)
        group.boot()
        return group


@contextmanager
def segment_in(image, directory):
    with ExitStack() as stack:
        yield Segment(image, directory, stack)
