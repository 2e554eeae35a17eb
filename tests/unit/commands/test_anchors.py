"""Flags that say where data lies or who signed it, against hosts in memory."""

from dataclasses import replace

import pytest

from lbforge.config.paths import state_path
from lbforge.errors import LbforgeError, RefusedError
from lbforge.state.store import save_state
from tests.unit.plan.clusters import roles

pytestmark = pytest.mark.timeout(60)
ISSUER, OLD, NEW = "service-account-issuer", "https://kubernetes.default.svc.cluster.local", "new"
OWN_KEY = "/etc/lbforge/service-account.key"


def service(name, binds=(), env=(), **flags):
    repeated = {flag.replace("_", "-"): values for flag, values in flags.items()}
    return {name: {"extra_args_array": repeated, "extra_binds": binds, "extra_env": env}}


def api(*binds, **flags):
    return service("kube-api", binds, **flags)


def wal(disk):
    return service("etcd", [f"{disk}:/fast"], wal_dir="/fast/wal")


def assert_refused(world, services, words):
    before = world.ids(), world.state
    with pytest.raises(RefusedError, match=words):
        world.run(services=services)
    assert (world.ids(), world.state) == before


def test_none_can_be_added(running):
    world = running(roles(1, 0))
    for services, flag in [
        ({"kube-api": {"extra_args": {ISSUER: NEW}}}, ISSUER),
        (api(service_account_issuer=[NEW, OLD]), ISSUER),
        (api(api_audiences="other"), "api-audiences"),
        (api(service_account_signing_key_file="/k"), "signing-key-file"),
        (api(etcd_prefix="/other"), "etcd-prefix"),
        (api(etcd_servers_overrides="/events#https://e:2379"), "etcd-servers-overrides"),
        (api(encryption_provider_config="/e"), "encryption-provider-config"),
        (wal("/ssd"), "wal-dir"),
        (service("etcd", env=["ETCD_WAL_DIR=/var/lib/etcd/wal"]), "wal-dir"),
        (service("etcd", ["/ssd:/var/lib/etcd/other/"]), "data-dir"),
        (
            api(service_account_key_file="/k")
            | service("kube-controller", service_account_private_key_file="/k"),
            "private-key-file",
        ),
        (service("kubelet", cgroup_root="/other"), "cgroup-root"),
    ]:
        assert_refused(world, services, rf"cluster.yml:\d+\): [a-z-]*{flag} would go from")


@pytest.mark.parametrize(
    ("before", "other"),
    [
        (wal("/ssd"), wal("/nvme")),
        (api(etcd_prefix="/a"), api(etcd_prefix="/b")),
        (api(service_account_issuer="a"), api(service_account_issuer="b")),
    ],
)
def test_a_new_cluster_may_have_one_and_keeps_it(running, before, other):
    world = running(roles(1, 0), services=before)
    for services in (other, {}):
        assert_refused(world, services, "would go from")
    assert not world.run(services=before).changes


def test_a_cluster_whose_state_has_no_record_is_judged_by_its_containers(running):
    world = running(roles(1, 0), services=wal("/ssd"))
    save_state(state_path(world.path), replace(world.state, anchors={}))
    assert_refused(world, {}, "wal-dir")
    assert not world.run(services=wal("/ssd")).changes


def test_a_cluster_that_has_lost_its_containers_is_judged_by_its_state(running):
    world = running(roles(1, 0))
    del world.machines["cp1"].by_name["kube-apiserver"]
    assert_refused(world, api(etcd_prefix="/other"), "etcd-prefix")


def test_what_loses_nothing_is_carried_out(running):
    world = running(roles(1, 0))
    for services in (
        api("/certs:/etc/ssl", etcd_prefix="/registry/", api_audiences=OLD),
        api(service_account_issuer=[OLD, NEW]),
        api(service_account_issuer=[NEW, OLD]),
        api(service_account_issuer=[NEW, OLD], service_account_key_file=[OWN_KEY, "/k"]),
        api(service_account_issuer=[NEW, OLD], service_account_key_file=["/k", "/l"]),
    ):
        assert world.run(services=services).changes


@pytest.mark.parametrize("own", ["https://localhost:2379", "127.0.0.1:2379"])
def test_a_list_of_the_clusters_own_members_can_change_and_go(running, own):
    world = running(roles(1, 0), services=api(etcd_servers=own))
    for services in (api(etcd_servers="https://192.0.2.1:2379/"), api(etcd_servers=own), {}):
        world.run(services=services)


def test_servers_that_ran_on_another_etcd_stay_on_it(running):
    world = running(roles(1, 0))
    command = world.machines["cp1"].by_name["kube-apiserver"]["Config"]["Cmd"]
    command[:] = [word.replace("192.0.2.1:2379", "192.0.2.99:2379") for word in command]
    assert_refused(world, {}, "etcd-servers would go from")


def test_an_addition_that_was_rolled_back_can_be_taken_out_again(running):
    world = running(roles(1, 0))
    with pytest.raises(LbforgeError, match="rolled back"):
        world.run(services=api(service_account_issuer=[OLD, NEW], crash="true"))
    assert not world.run(services={}).changes


def test_a_mistake_can_be_corrected_until_a_server_has_started(bare):
    world = bare(roles(1, 0))
    with pytest.raises(LbforgeError, match="kube-apiserver"):
        world.run(services=api(etcd_prefix="/a", crash="true"))
    assert world.run(services=api(etcd_prefix="/b")).changes


def test_etcds_log_cannot_lie_in_its_container(bare):
    with pytest.raises(RefusedError, match="in no mount"):
        bare(roles(1, 0)).run(services=service("etcd", wal_dir="/wal"))
