"""Nodes on a bare segment that run `lbforge-vips`, fed by the agent's own code."""

import time
from unittest.mock import patch

from lbforge.agent.addresses import follower
from lbforge.agent.addresses.launcher import Launcher
from lbforge.agent.addresses.placement import place
from lbforge.agent.addresses.sources import Node
from lbforge.agent.metrics import Metrics
from lbforge.agent.settings.addresses import AddressSettings
from lbforge.agent_api.reference import ObjectReference
from lbforge.balancer.layout import Layout
from lbforge.services import vips
from tests.lab.harness import eventually
from tests.unit.plan.clusters import CONTROL, make_cluster, processes

OWNER = ObjectReference("ConfigMap", "default", "vips", "uid")


class NodeAgent:
    def __init__(self, host):
        self.host, self.notices, self._delays = host, [], []
        (shared := host.shared / "vips").mkdir()
        settings = AddressSettings(None, 0.2, None)
        self._follower = follower.Follower(
            settings, host.name, Launcher(shared), self, Metrics(), self._delays.append
        )

    def report(self, notices):
        self.notices = list(notices)

    def follow(self, layout, nodes):
        with patch.object(follower, "kube_proxy_has_synced", return_value=True):
            assert self.host.call(self._follower.reconcile, layout, nodes).ok
        if self._delays:
            time.sleep(self._delays.pop())
            self.follow(layout, nodes)

    def tick(self):
        self.host.call(self._follower.watch_launcher)


class Announcers:
    def __init__(self, segment, count):
        self.hosts = [segment.add_host(f"w{number}") for number in range(1, count + 1)]
        self.followers = {host.name: NodeAgent(host) for host in self.hosts}
        self.layout = Layout()
        cluster = make_cluster({"a": {"role": CONTROL}}, load_balancer={"vip_configmap": "a/b"})
        self.process = processes(cluster, "a")[vips.NAME]
        for host in self.hosts:
            host.start(self.process)
        for host in self.hosts:
            eventually(lambda host=host: host.get(vips.HEALTH_PORT, "/healthz") == "ok", 30, 0.05)

    def lay_out(self, addresses, forwards=None, only=None, deaf=()):
        nodes = {host.name: Node(host.name, host.address, (), True) for host in self.hosts}
        candidates = dict.fromkeys(addresses, frozenset(only or nodes))
        groups = place(candidates, nodes, self.layout.groups, range(1, 256))
        ips = {name: node.ip for name, node in nodes.items()}
        self.layout = Layout(dict.fromkeys(addresses, OWNER), forwards or {}, groups, ips)
        for name in self.followers.keys() - set(deaf):
            self.followers[name].follow(self.layout, ips.values())

    def holders(self, address):
        return [host for host in self.hosts if host.has(address)]

    def holder(self, address):
        def only():
            found = self.holders(address)
            assert len(found) == 1, [host.log(vips.NAME) for host in self.hosts]
            return found[0]

        return eventually(only, 30, 0.05)

    def settled_holder(self, address):
        """A node that starts sooner holds the address until the group's first node takes it."""
        (group,) = (group for group in self.layout.groups if address in group.addresses)
        eventually(lambda: self.holder(address).name == group.nodes[0], 30, 0.05)
        return self.holder(address)
