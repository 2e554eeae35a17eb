import pytest

PODS, SERVICES = "10.42.0.0/16,fd00:42::/56", "10.43.0.0/16,fd00:43::/112"
TWO_NODES = """
nodes:
  - {address: a, user: u, role: [etcd, controlplane]}
  - {address: b, user: u, role: [worker]}
"""


def ranges(pods=PODS, services=SERVICES, flags=""):
    return f"""
services:
  kube-api: {{service_cluster_ip_range: "{services}"}}
  kube-controller: {{cluster_cidr: "{pods}", extra_args: {{{flags}}}}}
"""


def test_both_ranges_are_read_in_one_spelling_and_ipv4_stays_primary(load):
    config = load(ranges("10.42.0.0/16, FD00:0042:0::/56", "10.96.0.0/12,fd00:43::/108"))
    assert config.dual_stack
    assert str(config.services.kube_controller.cluster_cidr) == PODS
    assert (
        str(config.services.kube_controller.service_cluster_ip_range)
        == "10.96.0.0/12,fd00:43::/108"
    )
    assert list(map(str, config.pod_ranges.all)) == PODS.split(",")
    assert str(config.services.kubelet.cluster_dns_server) == "10.96.0.10"
    assert not load("").dual_stack


@pytest.mark.parametrize(
    "text",
    [
        ranges("10.42.0.0/16,fd00:42::/48"),
        ranges("10.42.0.0/16,fd00:42::/63") + TWO_NODES,
        ranges("10.42.0.0/16,fd01::/64", flags="node-cidr-mask-size-ipv6: 80") + TWO_NODES,
        ranges(flags=f'cluster-cidr: "{PODS}"'),
        ranges() + "network: {mtu: 1280}",
        ranges() + "network: {mtu: 0}",
    ],
)
def test_the_limits_themselves_are_accepted(load, text):
    assert load(text).dual_stack


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (ranges("fd00:42::/56,10.42.0.0/16"), f"primary family; write {PODS}"),
        (ranges(services="fd00:43::/112"), "IPv6 alone is not supported"),
        (ranges("10.42.0.0/16,10.44.0.0/16"), "at most one IPv6 range"),
        (ranges(f"{PODS},fd00:44::/56"), "at most one IPv6 range"),
        (ranges("10.42.0.0/16,"), "is not a range"),
        (ranges("10.42.0.0/16,fd00:42::"), "such as fd00:42::/56"),
        (ranges("10.42.0.0/16,fd00:42::%eth0/56"), "is not a range"),
        (ranges("10.42.0.0/16,fd00:42::1/56"), "did you mean fd00:42::/56?"),
        (ranges("10.42.0.0/16,fe80::/56"), "is reserved"),
        (ranges(services="10.43.0.0/16,::ffff:10.0.0.0/112"), "is reserved"),
        (ranges("10.42.0.0/16"), f"cluster_cidr needs one too, as in {PODS}"),
        (ranges(services="10.43.0.0/16"), f"ip_range needs one too, as in {SERVICES}"),
        (ranges(services="10.43.0.0/16,fd00:43::/107"), "from /108 to /124"),
        (ranges(services="10.43.0.0/16,fd00:42::/112"), "overlaps the Service range fd00:42::/112"),
        (ranges("10.42.0.0/16,fd00:42::/47"), "larger than /48"),
        (ranges("10.42.0.0/16,fd00:42::/64") + TWO_NODES, "for 1 of 2 nodes; use a /63"),
        (ranges("10.42.0.0/16,fd00:42::/112"), "for 0 of 1 nodes"),
        (ranges(flags="node-cidr-mask-size-ipv6: 80"), "larger than /64"),
        (ranges(flags="node-cidr-mask-size-ipv6: big"), "expected a prefix length"),
        (ranges(flags="node-cidr-mask-size: 25"), "use node-cidr-mask-size-ipv4"),
        (ranges(flags="cluster-cidr: 10.42.0.0/16"), "whole cluster agrees"),
        (ranges() + "network: {mtu: 1279}", "IPv6 needs at least 1280"),
        (ranges() + "control_plane_endpoint: {host: 'fd00:43::9'}", "inside the Service range"),
        (
            ranges() + "load_balancer: {pools: [{name: a, addresses: ['fd00:42:0:7::/120']}]}",
            "overlaps the pod range fd00:42::/56",
        ),
    ],
)
def test_one_mistake_is_one_error(errors, text, expected):
    (error,) = errors(text)
    assert expected in error
    assert error.startswith("cluster.yml:")
