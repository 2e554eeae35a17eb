"""The `service` block, and what follows from it without a management cluster."""

import re
import socket
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from lbforge.cluster.desired.state import choose_software
from lbforge.config.loader import parse_config
from lbforge.errors import InputError
from lbforge.phases.endpoint.management.manifests import granted, service_name
from lbforge.phases.endpoint.service_target import backend_addresses
from lbforge.state.model import StoredHost, new_state

SERVICE = {"kubeconfig": "management.yml", "namespace": "clusters"}
CLUSTER_NAMES = st.from_regex(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?", fullmatch=True)


def config_with(endpoint, *nodes):
    common = {"user": "u", "role": ["etcd", "controlplane"]}
    listed = [common | {"hostname_override": f"cp{i}"} | n for i, n in enumerate(nodes, 1)]
    listed.append({"user": "u", "role": "worker", "address": "198.18.0.101"})
    document = {"nodes": listed, "control_plane_endpoint": {"provider": "service"} | endpoint}
    return parse_config(yaml.safe_dump(document), Path("/clusters/cluster.yml"))


def test_the_avi_preset_gives_defaults_that_can_be_overridden():
    def settings(**more):
        config = config_with({"service": SERVICE | more}, {"address": "198.18.0.11"})
        block = config.control_plane_endpoint.service
        assert block.kubeconfig == Path("/clusters/management.yml")
        return block.address_key, block.keeps_endpoints

    assert settings() == (None, False)
    assert settings(preset="Avi") == ("ako.vmware.com/load-balancer-ip", True)
    assert settings(preset="avi", address_annotation="a/b", endpoints=False) == ("a/b", False)


@pytest.mark.parametrize(
    ("endpoint", "message"),
    [
        ({}, "needs `service`"),
        ({"provider": "vrrp", "host": "198.18.0.240", "service": SERVICE}, "provider is vrrp"),
        ({"service": {"kubeconfig": "k"}}, "namespace"),
        ({"service": SERVICE | {"namespace": "a/b"}}, "not a namespace"),
        ({"service": SERVICE | {"avi_infra_setting": "gold"}}, "needs `preset: avi`"),
        ({"service": SERVICE | {"annotations": {"lbforge.io/cluster-id": "x"}}}, "lbforge's own"),
        ({"service": SERVICE | {"annotations": {"metallb.io/loadBalancerIPs": "x"}}}, "asks for"),
        ({"service": SERVICE | {"owner": {"api_version": "/", "kind": "K", "name": "n"}}}, "API"),
    ],
)
def test_a_bad_block(endpoint, message):
    with pytest.raises(InputError, match=message):
        config_with(endpoint, {"address": "198.18.0.11"})


@given(CLUSTER_NAMES)
def test_every_cluster_name_gives_a_valid_service_name(name):
    assert re.fullmatch(r"[a-z][a-z0-9-]{0,61}[a-z0-9]", service_name(name))


def test_similar_cluster_names_give_different_service_names():
    names = ["a-b", "a.b", "a_b", "A-b", "x" * 62 + "1", "x" * 62 + "2"]
    assert len(set(map(service_name, names))) == len(names)
    assert service_name("a-b") == "a-b-control-plane"


def test_only_addresses_of_the_family_count_as_granted():
    ingress = [{"hostname": "lb.example"}, {"ip": "FD00:0::1"}, {"ip": "198.18.0.240"}]
    live = {"status": {"loadBalancer": {"ingress": ingress}}}
    assert (granted(live, "ipv4"), granted(live, "ipv6")) == (["198.18.0.240"], ["fd00::1"])


@pytest.fixture
def backends(monkeypatch):
    def resolve(name, *_, **__):
        if name != "cp.example":
            raise socket.gaierror(socket.EAI_NONAME, "unknown name")
        return [(0, 0, 0, "", (ip, 0)) for ip in ("198.18.0.13", "fd00::12", "198.18.0.12")]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)

    def backends(*nodes, key="address", family="ipv4"):
        config = config_with({"service": SERVICE | {"backend_address": key}}, *nodes)
        host = StoredHost(address="", internal_address="", ip="10.0.0.1", roles=())
        software = choose_software(config, None, refresh=False)
        state = replace(new_state(config, software), hosts={"cp1": host})
        return backend_addresses(config, config.control_plane_endpoint.service, state, family)

    return backends


@pytest.mark.parametrize(
    ("address", "internal", "options", "listed"),
    [
        ("198.18.0.11", "10.0.0.1", {}, "198.18.0.11"),
        ("198.18.0.11", "10.0.0.1", {"key": "internal_address"}, "10.0.0.1"),
        ("198.18.0.11", "cp.example", {"key": "internal_address"}, "10.0.0.1"),
        ("cp.example", "10.0.0.1", {}, "198.18.0.12"),
        ("cp.example", "10.0.0.1", {"family": "ipv6"}, "fd00::12"),
        ("behind-bastion", "behind-bastion", {}, "10.0.0.1"),
    ],
)
def test_one_address_for_each_control_plane_host(backends, address, internal, options, listed):
    assert backends({"address": address, "internal_address": internal}, **options) == {
        "cp1": listed
    }


def test_every_host_without_a_usable_address_is_named(backends):
    addresses = ["198.18.0.12", "cp.example", "fd00::1", "absent.example", "127.0.0.1"]
    nodes = [{"address": a, "internal_address": f"10.0.0.{i}"} for i, a in enumerate(addresses, 1)]
    with pytest.raises(InputError) as refusal:
        backends(*nodes)
    assert refusal.value.details == (
        "cp2: cp1 has 198.18.0.12 too",
        "cp3: fd00::1 is not an IPv4 address",
        "cp4: absent.example does not resolve: unknown name",
        "cp5: 127.0.0.1 is a loopback address",
    )
