"""Hosts made of a network namespace, with the agent's pod network in it."""

import json
from dataclasses import replace
from ipaddress import IPv4Address, IPv4Network

import pytest

from lbforge.agent.network.controller import PodNetwork
from lbforge.agent.network.topology import Node
from lbforge.agent.settings.main import Ipv4Ranges, NetworkSettings
from tests.unit.agent.namespaces import Namespace

CNI_PATH = "/usr/lib/cni"
both_back_ends = pytest.mark.parametrize("iptables", ["nft", "legacy"], indirect=True)


def node(number, address=None):
    address = IPv4Address(address or f"192.0.2.{number}")
    return Node(f"n{number}", "", address, IPv4Network(f"10.42.{number}.0/24"))


NODES = [node(1), node(2)]


class Host(Namespace):
    def __init__(self, number, switch, directory):
        super().__init__()
        self.directory = directory / f"n{number}"
        self.conflist = self.directory / "10-lbforge.conflist"
        self.sh(f"""
            ip link add eth0 mtu 1400 type veth peer name n{number} netns {switch.path}
            ip address add 192.0.2.{number}/24 dev eth0
            ip link set eth0 up
            ip route add default via 192.0.2.254
            echo 0 > /proc/sys/net/ipv4/ip_forward
            echo 1 > /proc/sys/net/ipv4/conf/all/rp_filter
            iptables -P FORWARD DROP
        """)
        switch.sh(f"ip link set n{number} master lan up")
        self.settings = NetworkSettings(
            node_name=f"n{number}",
            node_ip=IPv4Address(f"192.0.2.{number}"),
            backend="vxlan",
            ipv4=Ipv4Ranges(IPv4Network("10.42.0.0/16"), IPv4Network("10.43.0.0/16")),
            mtu=None,
            vxlan_port=8472,
            cni_conf_dir=self.directory,
        )
        self.configure()

    def configure(self, **changes):
        self.network = self.call(PodNetwork, replace(self.settings, **changes))

    def reconcile(self, nodes=NODES):
        return self.call(self.network.reconcile, nodes)

    def attach(self, pod, host_port=None, version=4):
        """Runs the conflist as containerd would, and returns the pod's address."""
        conflist, result = json.loads(self.conflist.read_text()), None
        conflist["plugins"][0]["ipam"]["dataDir"] = str(self.directory / "leases")
        ports = [{"hostPort": host_port, "containerPort": 8080, "protocol": "tcp"}]
        for plugin in conflist["plugins"]:
            plugin.update(cniVersion=conflist["cniVersion"], name=conflist["name"])
            plugin.update(
                prevResult=result, runtimeConfig={"portMappings": ports if host_port else []}
            )
            environment = f"CNI_COMMAND=ADD CNI_CONTAINERID={id(pod)} CNI_NETNS={pod.path}"
            command = f"{environment} CNI_IFNAME=eth0 CNI_PATH={CNI_PATH} {CNI_PATH}/"
            result = json.loads(self.sh(command + plugin["type"], json.dumps(plugin)))
        return result["ips"][version == 6]["address"].split("/")[0]

    def state(self):
        return self.sh("""
            ip -4 -brief address | sort
            ip route
            ip neighbour show nud permanent | sort
            ip -6 route show proto 108
            ip -6 -oneline address show scope global | cut -d" " -f2- | sort
            bridge fdb | grep ' dst ' | sort
            for table in filter nat mangle; do iptables -t $table -S; ip6tables -t $table -S; done
            nft list table inet lbforge-guard 2>/dev/null || true
        """)
