import pytest
from cryptography import x509

from lbforge.balancer.haproxy import fingerprint_in, render_backends, servers_in
from lbforge.balancer.keepalived import priority
from lbforge.errors import InputError
from lbforge.plan.diff import diff_host
from lbforge.plan.hosts import plan_hosts
from tests.unit.plan.clusters import as_deployed, make_cluster, make_config, processes, roles

VRRP = {"host": "192.0.2.200"}


def changes(before, after):
    observed = as_deployed(before)
    return {
        (change.host, change.process.name, change.action)
        for name, plan in plan_hosts(after).items()
        if name in observed
        for change in diff_host(after, plan, observed[name])
    }


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ({"port": 443}, "provider vrrp needs `host`"),
        ({"host": "192.0.2.200/24"}, "no /prefix"),
        ({"host": "https://api.example.com"}, "no scheme"),
        ({"host": "api.example.com:6443"}, "has a port"),
        ({"host": "127.0.0.1"}, "is a loopback address"),
        ({"host": "192.0.2.4"}, "is a node's own"),
        ({"host": "10.42.0.7"}, "inside the pod range"),
        ({"host": "fe80::1"}, "is a link-local address"),
        ({**VRRP, "ip_family": "IPv6"}, "is not an ipv6 address"),
        ({**VRRP, "provider": "vrpp"}, "did you mean vrrp?"),
        ({**VRRP, "provider": "external", "vrrp": {"router_id": 1}}, "the provider is external"),
        ({**VRRP, "vrrp": {"router_id": 256}}, "255"),
        ({**VRRP, "vrrp": {"interface": "eth0 }"}}, "is not an interface name"),
        ({**VRRP, "vrrp": {"advert_interval": "nan"}}, "advert_interval"),
    ],
)
def test_a_bad_block_is_refused_with_its_reason(block, complaint):
    with pytest.raises(InputError) as refusal:
        make_config(control_plane_endpoint=block)
    assert complaint in str(refusal.value)


@pytest.mark.parametrize("host", ["192.0.2.200", "2001:db8::200", "api.example.com"])
@pytest.mark.parametrize("provider", ["vrrp", "external"])
def test_the_host_is_in_the_certificate_and_only_vrrp_runs_keepalived(host, provider):
    cluster = make_cluster(control_plane_endpoint={"provider": provider, "host": host})
    pem = processes(cluster)["kube-apiserver"].files["server.crt"].content.encode()
    extensions = x509.load_pem_x509_certificate(pem).extensions
    names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert host in [str(name.value) for name in names]
    running = {
        n for n, plan in plan_hosts(cluster).items() if "lbforge-keepalived" in plan.processes
    }
    assert running == ({"cp1", "cp2", "cp3"} if provider == "vrrp" else set())


def test_adding_the_endpoint_restarts_nothing_on_a_worker():
    changed = changes(make_cluster(), make_cluster(control_plane_endpoint=VRRP))
    assert {host for host, _, action in changed if action != "reload"} == {"cp1", "cp2", "cp3"}


def test_a_new_control_plane_host_only_reloads_keepalived():
    before = make_cluster(control_plane_endpoint=VRRP)
    after = make_cluster(roles() | {"cp4": ["controlplane"]}, control_plane_endpoint=VRRP)
    assert changes(before, after) == {(f"cp{n}", "lbforge-keepalived", "reload") for n in (1, 2, 3)}


def test_priorities_are_distinct_and_never_an_address_owners():
    priorities = [priority(seniority) for seniority in range(40)]
    assert priorities == sorted(set(priorities))
    assert priority(500) < 255


@pytest.mark.parametrize("pulse", [False, True])
def test_the_fingerprint_follows_the_servers_and_not_their_order(pulse):
    servers = {"b": "192.0.2.2", "a.example.com": "192.0.2.1"}
    text = render_backends(servers, "/tls", pulse=pulse)
    assert text == render_backends(dict(reversed(servers.items())), "/tls", pulse=pulse)
    assert servers_in(text) == servers
    moved = render_backends(servers | {"b": "192.0.2.3"}, "/tls", pulse=pulse)
    assert None is not fingerprint_in(text) != fingerprint_in(moved)
