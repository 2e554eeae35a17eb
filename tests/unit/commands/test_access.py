"""Grants, revocations and removed hosts, against hosts in memory. The lab asks real servers."""

import base64
from dataclasses import replace
from datetime import timedelta

import pyrage
import pytest

from lbforge.cluster.kubeconfig import working_grants
from lbforge.commands.access import grant_access, revoke_access
from lbforge.engine.steps import alterations
from lbforge.errors import InputError, LbforgeError
from lbforge.phases.access.state_secret import SECRET_PATH
from lbforge.pki.keyring import now
from lbforge.pki.pem import certificates_in
from lbforge.services.api.access import objects, user_of
from tests.unit.commands.test_keys import rotated
from tests.unit.plan.clusters import roles

VIEW = "/apis/rbac.authorization.k8s.io/v1/clusterroles/view"


def grant(world, name, role="view", namespace=None):
    world.api.objects[VIEW] = {"kind": "ClusterRole"}
    return grant_access(world.config, world, world, name, role, namespace, timedelta(days=2))


def revoke(world, name):
    return revoke_access(world.config, world, world, name)


def test_each_grant_has_a_user_and_a_key_of_its_own_that_the_state_does_not_hold(running):
    world = running(roles(1, 0))
    (first, one), (second, other) = grant(world, "alice"), grant(world, "alice")
    users = [document["users"][0]["user"] for document in (one, other)]
    assert users[0]["client-key-data"] != users[1]["client-key-data"]
    (issued,) = certificates_in(base64.b64decode(users[0]["client-certificate-data"]).decode())
    assert issued.subject.rfc4514_string() == f"CN={user_of(first)}" != f"CN={user_of(second)}"
    assert issued.not_valid_after_utc == first.expires <= now() + timedelta(days=2)
    revoke(world, "alice")
    assert working_grants(world.state) == []
    assert all(user_of(each) in world.denials_on("cp1") for each in (first, second))


@pytest.mark.parametrize("asked", [{"role": "veiw"}, {"namespace": "nowhere"}])
def test_what_does_not_exist_is_not_granted(running, asked):
    world = running(roles(1, 0))
    state = world.state
    with pytest.raises(InputError, match="the cluster has no"):
        grant(world, "alice", **asked)
    with pytest.raises(InputError, match="has no access"):
        revoke(world, "alice")
    assert world.state == state


def test_a_revocation_waits_neither_for_the_file_nor_for_a_dead_host(running):
    world = running()
    world.machines["cp3"].powered = world.machines["w1"].powered = False
    listed, before = world.hosts, world.ids()
    world.hosts = {name: held for name, held in listed.items() if name != "cp2"}
    world.settings["services"] = {"kube-api": {"extra_args": {"authorization-mode": "AlwaysAllow"}}}
    old = world.path.with_name("kube_config_cluster.yml").read_text()
    assert revoke(world, "admin").read_text() != old
    assert ['"kube-admin\\"' in world.denials_on(n) for n in ("cp1", "cp2", "cp3")] == [1, 1, 0]
    assert '"Node"' in world.denials_on("cp1")
    assert world.ids() == before

    world.machines["cp3"].powered = world.machines["w1"].powered = True
    world.hosts = listed
    del world.settings["services"]
    assert world.run().objects == ["list of revoked access and removed hosts on cp3"]
    assert world.denials_on("cp3") == world.denials_on("cp1")


def test_new_authorities_end_the_grants_and_say_so(running):
    world = running(roles(1, 0))
    grant(world, "alice")
    rotated(world, "certificates")
    assert len(working_grants(world.state)) == 1
    rotated(world, "authorities")
    assert working_grants(world.state) == []
    assert "the kubeconfig of alice has ended" in world.warnings[-1]


@pytest.mark.parametrize("powered", [True, False])
def test_a_host_that_is_added_again_gets_certificates_that_its_namesake_lacks(running, powered):
    world = running(roles(1, 2))

    def kubeconfig():
        machine = world.machines["w2"]
        directory = machine.by_name["kubelet"]["Config"]["Labels"]["io.lbforge.files"]
        return machine.files[f"{directory}/kubeconfig"]

    old, listed = kubeconfig(), world.hosts
    world.machines["w2"].powered = powered
    world.hosts = {name: held for name, held in listed.items() if name != "w2"}
    world.run(yes=True)
    denials = world.denials_on("cp1")
    assert "system:node:w2" in denials
    assert "w1" not in denials
    world.machines["w2"].powered, world.hosts = True, listed
    world.run()
    assert kubeconfig() != old
    assert world.denials_on("cp1") == denials


def test_a_name_that_goes_to_another_machine_shuts_the_first_one_out(running):
    world = running(roles(1, 1))
    world.reinstall("w1")
    world.hosts["w1"] = {"role": ["worker"], "address": "192.0.2.99"}
    world.run()
    assert "lbforge:host:w1:2" in world.denials_on("cp1")
    world.run()
    assert world.state.admissions.removals == {"w1": 1}


def test_the_secret_with_the_state_is_planned_deleted_and_explained(running, monkeypatch):
    world = running(roles(1, 0))
    world.api.objects[SECRET_PATH] = {"data": {}}
    removal = "removal of Secret kube-system/lbforge-state"
    assert removal in [step.name for step in alterations(world.plan().steps)]
    assert removal in world.run().objects
    assert SECRET_PATH not in world.api.objects
    assert [w for w in world.warnings if "--rotate-ca" in w and "rotate-key" in w]
    assert removal not in world.run().objects


def test_a_grant_stops_working_when_it_expires(running):
    world = running(roles(1, 0))
    made, _ = grant(world, "alice")
    signers = world.state.keyring.signers()
    assert made.works(now(), signers)
    assert not replace(made, expires=now()).works(now(), signers)


def test_a_list_that_was_cut_short_is_written_again(running):
    world = running(roles(1, 0))
    files = world.machines["cp1"].files
    revoke(world, "admin")
    whole = world.denials_on("cp1")
    files |= {path: (b"{", 0o600) for path in files if path.startswith("kube-apiserver/live/")}
    world.run()
    assert world.denials_on("cp1") == whole


def test_a_revocation_fails_until_each_server_goes_by_it_but_takes_the_role_anyway(running):
    world = running(roles(1, 0))
    alice, _ = grant(world, "alice")
    world.api.objects |= objects(alice)
    world.shorten(denials_reload=0)
    world.denials_on = lambda _: ""
    for _ in range(2):
        with pytest.raises(LbforgeError, match="did not take its new list"):
            revoke(world, "alice")
        assert world.api.objects.keys().isdisjoint(objects(alice))


def test_a_grant_first_deletes_the_secret_and_leaves_the_backups_settings_alone(running):
    world = running(roles(1, 0))
    world.api.objects[SECRET_PATH] = {"data": {}}
    files, kit = world.machines["cp1"].files, "lbforge-backup/live/kit.json"
    before = files[kit]
    grant(world, "alice")
    assert SECRET_PATH not in world.api.objects
    assert files[kit] != before
    before, recipient = files[kit], str(pyrage.x25519.Identity.generate().to_public())
    world.settings["services"] = {"etcd": {"backup_config": {"encrypt_to": recipient}}}
    revoke(world, "alice")
    assert files[kit] == before
