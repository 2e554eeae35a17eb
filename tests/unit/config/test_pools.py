import pytest

from lbforge.config.sections.load_balancer import AddressRange


def pools(*addresses):
    entries = "".join(f"  - name: p{n}\n    addresses: {a}\n" for n, a in enumerate(addresses))
    return f"load_balancer:\n  pools:\n{entries}"


@pytest.mark.parametrize(
    ("text", "first", "last"),
    [
        ("192.0.2.7", "192.0.2.7", "192.0.2.7"),
        ("192.0.2.7 - 192.0.2.9", "192.0.2.7", "192.0.2.9"),
        ("192.0.2.8/30", "192.0.2.8", "192.0.2.11"),
        ("192.0.2.0/24", "192.0.2.1", "192.0.2.254"),
        ("2001:DB8::10/126", "2001:db8::10", "2001:db8::13"),
    ],
)
def test_address_ranges(text, first, last):
    parsed = AddressRange.parse(text)
    assert (str(parsed.first), str(parsed.last)) == (first, last)
    assert AddressRange.parse(str(parsed)) == parsed


def test_addresses_may_be_one_line(load):
    (pool,) = load(pools("192.0.2.7 - 192.0.2.9, 2001:db8::7")).load_balancer.pools
    assert list(map(str, pool.addresses)) == ["192.0.2.7-192.0.2.9", "2001:db8::7"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (pools("192.0.2.9-192.0.2.7"), "must run upwards"),
        (pools("192.0.2.7-9"), "is not an address, a CIDR or a range"),
        (pools("192.0.2.7/24"), "did you mean 192.0.2.0/24?"),
        (pools("[192.0.2.7-2001:db8::1]"), "mixes IPv4 and IPv6"),
        (pools("127.0.0.0/30"), "is a loopback address"),
        (pools("[]"), "addresses: is required"),
        (pools("[[192.0.2.7]]"), "expected a single value"),
        (pools("10.42.3.0/28"), "overlaps the pod range 10.42.0.0/16"),
        (pools("[10.43.255.250-10.44.0.3]"), "overlaps the Service range"),
        (
            pools("192.0.2.0/28", "[192.0.2.15]"),
            "cluster.yml:6: load_balancer.pools[1].addresses[0]",
        ),
        (pools("192.0.2.1, 192.0.2.1"), "overlaps the pool at cluster.yml:4"),
        (
            pools("192.0.2.0/28") + "control_plane_endpoint: {host: 192.0.2.3}",
            "overlaps the API address 192.0.2.3 (cluster.yml:5)",
        ),
        (
            pools("192.0.2.0/28")
            + "nodes: [{address: 192.0.2.0, user: u, role: etcd controlplane}]",
            "overlaps a node's address 192.0.2.0",
        ),
        (pools("192.0.2.1", "192.0.2.2").replace("p1", "P0"), "pool name p0 is already used"),
        ("load_balancer: {vip_configmap: vips}", "is not of the form namespace/name"),
        ("load_balancer: {watch_namespace: a}", "has no effect without vip_configmap"),
        ("load_balancer: {pool: []}", "did you mean pools?"),
        ("load_balancer: {pools: 192.0.2.1}", "expected a list"),
        (
            pools("192.0.2.1") + "services: {kubeproxy: {extra_args: {proxy-mode: ipvs}}}",
            "use iptables or nftables",
        ),
    ],
)
def test_mistakes(errors, text, said):
    (error,) = errors(text)
    assert said in error
