"""What preflight reads from a firewall's rules, against what the kernel does with them."""

import socket
from importlib.resources import files

import pytest

from lbforge.hosts.root_facts import parse_root_facts
from lbforge.phases.preflight.firewall import Flow, opening, packet_of

API = Flow("input", "tcp", 6443)
CLOSED = "iptables -P INPUT DROP; iptables -A INPUT"


def nft(rules, policy="drop", beside=""):
    chain = f"chain input {{ type filter hook input priority 0; policy {policy}; {rules}; }}"
    return f"nft 'table inet theirs {{ {beside} {chain}; }}'"


@pytest.mark.parametrize(
    ("rules", "is_open"),
    [
        (f"{CLOSED} -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT", False),
        (f"{CLOSED} -i eth+ -p tcp -m multiport --dports 22,6000:7000 -j ACCEPT", True),
        (f"{CLOSED} -p tcp --dport 22 -m comment --comment '-j ACCEPT \"' -j ACCEPT", False),
        (f"{CLOSED} -m iprange --src-range 192.0.2.2-192.0.2.9 -j ACCEPT", True),
        (f"{CLOSED} -m limit --limit 100/s -j ACCEPT", True),
        (f"{CLOSED} -p udp --dport 6443 -j ACCEPT", False),
        ("iptables -A INPUT ! -s 192.0.2.0/24 -j DROP", True),
        ("iptables -A INPUT -p tcp ! --dport 22 -j REJECT", False),
        ("iptables -N a; iptables -A a -j RETURN; iptables -A INPUT -j a", True),
        (f"iptables -N a; {CLOSED} -g a; iptables -A INPUT -j ACCEPT", False),
        (f"iptables -N a; {CLOSED} -j a; iptables -A INPUT -j ACCEPT", True),
        (nft("iif lo accept; ct state vmap { established : accept, invalid : drop }"), False),
        (nft("ip6 saddr != ::1 accept; udp dport 6443 accept"), False),
        (nft("ct state new tcp dport { 22, 6000-7000 } counter accept"), True),
        (nft("meta l4proto { tcp, udp } th dport 6443 reject", "accept"), False),
        (nft("ip saddr . tcp dport { 192.0.2.2 . 6443 } accept"), True),
        (nft("iifname vmap { eth0 : jump lan }", beside="chain lan { accept; };"), True),
        (
            nft(
                "ip saddr @a accept", beside="set a { type ipv4_addr; elements = { 192.0.2.3 }; };"
            ),
            False,
        ),
    ],
)
def test_the_verdict_is_the_kernels_and_the_advice_opens_the_port(one, two, rules, is_open):
    def dropping():
        facts = parse_root_facts(one.sh("sh", script).splitlines())
        packet = packet_of(API, "192.0.2.2", "192.0.2.1", "eth0")
        return [each for each in facts.filters if each.hook == "input" and each.drops(packet)]

    def connects(patience):
        with two.call(socket.socket) as client:
            client.settimeout(patience)
            return client.connect_ex(("192.0.2.1", API.port)) == 0

    script = files("lbforge.hosts").joinpath("root_facts.sh").read_text()
    one.sh(rules)
    with one.call(socket.create_server, ("", API.port)):
        assert bool(dropping()) is not is_open
        for each in dropping():
            assert not connects(0.2)
            one.sh(opening(each, API, ["192.0.2.2", "192.0.2.7"]))
        assert dropping() == []
        assert connects(30)
