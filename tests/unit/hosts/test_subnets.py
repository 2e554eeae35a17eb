from lbforge.hosts.subnets import parse_ipv6_addresses, parse_subnets

ZERO = "0" * 32
PREFIX = "20010db8" + "0" * 24


def test_only_networks_without_a_router_count_and_the_narrowest_comes_first():
    ipv4 = [
        "eth0\t00000000\t010200C0\t0003\t0\t0\t0\t00000000\t0\t0\t0",
        "ppp0\t00000000\t00000000\t0001\t0\t0\t0\t00000000\t0\t0\t0",
        "eth1\t000012C6\t00000000\t0001\t0\t0\t0\t0000FEFF\t0\t0\t0",
        "eth0\t000200C0\t00000000\t0001\t0\t0\t0\t00FFFFFF\t0\t0\t0",
        "eth0\t006433C6\t010200C0\t0003\t0\t0\t0\t00FFFFFF\t0\t0\t0",
    ]
    ipv6 = [
        f"{PREFIX} 40 {ZERO} 00 {ZERO} 00000100 00000001 00000000 00000001     eth0",
        f"{PREFIX[:-1]}1 80 {ZERO} 00 {ZERO} 00000000 00000002 00000000 80200001     eth0",
        f"{PREFIX} 20 {ZERO} 00 {ZERO} ffffffff 00000001 00000000 00200200       lo",
    ]
    assert [(name, str(network)) for name, network in parse_subnets(ipv4, ipv6)] == [
        ("eth0", "2001:db8::/64"),
        ("eth0", "192.0.2.0/24"),
        ("eth1", "198.18.0.0/15"),
    ]


def test_ipv6_addresses_come_in_their_normal_form():
    assert parse_ipv6_addresses([f"{PREFIX[:-2]}1a 02 40 00 80     eth0"]) == {"2001:db8::1a"}
