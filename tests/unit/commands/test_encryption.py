"""Changes of encryption, against hosts in memory: at no moment is stored data unreadable."""

import base64
import json
import threading
from dataclasses import replace

import pytest

from lbforge.cluster.desired.encryption import with_encryption
from lbforge.commands.request import Request
from lbforge.commands.rotate import rotate
from lbforge.errors import InputError, LbforgeError, RefusedError
from lbforge.pki.encryption import Encryption
from lbforge.plan.container import FILES_LABEL
from lbforge.services.api.encryption import wanted_scheme
from tests.unit.commands.test_keys import kill_at
from tests.unit.commands.world import Killed
from tests.unit.plan.clusters import STATE, make_config, roles

RESOURCES = ("secrets", "configmaps")
SERVER = "kube-apiserver"
ONLY = "/api/v1/namespaces/default/{}/only"


def aescbc(name, fill=None):
    secret = base64.b64encode((fill or name).encode() * 32).decode()
    return {"aescbc": {"keys": [{"name": name, "secret": secret}]}}


def kms(name):
    return {"kms": {"apiVersion": "v2", "name": name, "endpoint": f"unix:///@{name}"}}


def rules(*pairs):
    resources = [{"resources": names.split(), "providers": [one]} for names, one in pairs]
    return {"kube-api": {"secrets_encryption_config": {"custom_config": {"resources": resources}}}}


def naming(services, *unencrypted):
    settings = services.get("kube-api", {}).get("secrets_encryption_config", {})
    return {"kube-api": {"secrets_encryption_config": settings | {"unencrypted": unencrypted}}}


IDENTITY = {"identity": {}}
OWN, OFF = {}, {"kube-api": {"secrets_encryption_config": {"enabled": False}}}
A, B = rules(("secrets", aescbc("a"))), rules(("secrets configmaps", aescbc("b")))
KMS, WIDER_KMS = rules(("secrets", kms("k"))), rules(("secrets configmaps", kms("k")))


class Store:
    """What etcd may hold, were every running API server to write at every moment."""

    def __init__(self, world):
        self.world, self.held = world, {name: [] for name in RESOURCES}
        for name in RESOURCES:
            only = {"metadata": {"namespace": "default", "name": "only"}}
            world.api.objects |= {f"/api/v1/{name}": [only], ONLY.format(name): only}
        world.hook = self.check
        self.check()

    def chains(self, resource):
        for machine in self.world.machines.values():
            if machine.serves(SERVER):
                directory = machine.by_name[SERVER]["Config"]["Labels"][FILES_LABEL]
                found = json.loads(machine.files[f"{directory}/encryption.json"][0])["resources"]
                plugins = [p["kms"]["name"] for r in found for p in r["providers"] if "kms" in p]
                assert len(plugins) == len(set(plugins))
                chain = [p for r in found if resource in r["resources"] for p in r["providers"]]
                yield chain or [{"identity": {}}]

    def check(self, *event):
        with self.world._lock:
            for resource, held in self.held.items():
                if event == ("", "patch", ONLY.format(resource)):
                    held.clear()
                chains = list(self.chains(resource))
                held.extend(chain[0] for chain in chains if chain[0] not in held)
                assert all(provider in chain for provider in held for chain in chains)

    def assert_settled_on(self, services):
        self.check()
        assert self.world.state.encryption == Encryption(
            (wanted_scheme(make_config(services=services)),)
        )
        assert [len(held) for held in self.held.values()] == [1, 1]
        assert not self.world.run().changes


@pytest.mark.parametrize(
    ("before", "after"),
    [(OWN, B), (B, naming(OWN, "configmaps")), (A, B), (OWN, OFF), (OFF, KMS), (KMS, WIDER_KMS)],
)
def test_one_up_changes_the_scheme(running, before, after):
    store = Store(world := running(roles(3, 0), services=before))
    assert world.hosts_that("create", SERVER).count("cp1") == 1
    world.run(services=after)
    store.assert_settled_on(after)


@pytest.mark.parametrize(("step", "then"), [(1, OWN), (2, OWN), (2, B), (3, A), (3, B)])
def test_the_file_may_change_again_after_a_kill(running, step, then):
    store = Store(world := running(roles(3, 0)))
    kill_at(world, ("cp2", "create", SERVER), step)
    kill = world.hook
    world.hook = lambda *event: (store.check(*event), kill(*event))
    with pytest.raises(Killed):
        world.run(services=A)
    for machine in world.machines.values():
        machine.by_name.pop("lbforge-lock", None)
    world.hook = store.check
    world.run(services=then)
    store.assert_settled_on(then)


def test_nothing_is_written_with_a_scheme_that_a_host_may_not_know(running):
    world = running(roles(5, 0), upgrade_strategy={"max_unavailable_controlplane": 2})
    world.machines["cp5"].powered = False
    with pytest.raises(LbforgeError, match="skipped cp5"):
        world.run(services=A)
    assert world.state.encryption.used == ("keyring",)


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (A, rules(("secrets", aescbc("a", "b"))), "needs a new name"),
        (A, rules(("*.*", aescbc("b"))), "cannot rewrite"),
        (B, A, r"unencrypted: \[configmaps\]"),
        (B, OWN, "no longer encrypts configmaps"),
        (B, rules(("secrets", aescbc("b")), ("configmaps", IDENTITY)), "no longer encrypts"),
        (
            rules(("secrets", kms("k")), ("configmaps", kms("l"))),
            rules(("secrets", kms("l")), ("configmaps", kms("k"))),
            "trade",
        ),
    ],
)
def test_what_cannot_be_safe_is_refused(before, after, words):
    used = Encryption((wanted_scheme(make_config(services=before)),))
    with pytest.raises(RefusedError, match=words):
        with_encryption(
            make_config(services=after), replace(STATE, stage="formed", encryption=used), {}
        )


def test_a_file_that_was_mounted_by_hand_can_move_into_the_cluster_file(running):
    world = running(
        roles(1, 0), services={"kube-api": {"extra_args": {"encryption-provider-config": "/e"}}}
    )
    with pytest.raises(RefusedError, match="copy its file"):
        world.run(services=OWN)
    world.run(services=A)
    assert world.hosts_that("create", SERVER) == ["cp1"]
    assert world.state.encryption == Encryption((wanted_scheme(world.config),))


@pytest.mark.parametrize(
    "services",
    [
        rules(("configmaps", aescbc("a"))),
        rules(("*.apps", aescbc("a"))),
        rules(("secrets.example.com", aescbc("a"))),
        rules(("secrets", IDENTITY), ("secrets", aescbc("a"))),
        rules(("secrets", IDENTITY), ("*.*", aescbc("a"))),
        rules(("*.", IDENTITY), ("*.*", aescbc("a"))),
    ],
)
def test_secrets_go_unencrypted_only_by_name(services):
    with pytest.raises(InputError, match="would leave Secrets unencrypted"):
        make_config(services=services)
    assert wanted_scheme(make_config(services=naming(services, "secrets"))) != "keyring"


@pytest.mark.parametrize("name", ["secrets", "secrets.", "*.", "*.*"])
def test_a_rule_may_cover_secrets_in_any_of_kubernetes_ways(name):
    assert not make_config(services=rules(("events", IDENTITY), (name, aescbc("a")))).warnings


def test_settings_that_no_server_has_started_with_can_be_corrected(bare):
    world = bare(roles(1, 0))
    with pytest.raises(LbforgeError, match=SERVER):
        world.run(services={"kube-api": KMS["kube-api"] | {"extra_args": {"crash": "true"}}})
    world.run(services=A)
    assert world.hosts_that("create", SERVER) == ["cp1"]
    assert world.state.encryption == Encryption((wanted_scheme(world.config),))


@pytest.mark.parametrize("then", [naming(A, "configmaps"), naming(OWN, "configmaps")])
def test_a_key_that_served_in_an_interrupted_first_up_is_not_forgotten(bare, then):
    world = bare(roles(3, 0))
    kill_at(world, ("cp3", "create", SERVER))
    kill = world.hook

    def kill_once_another_serves(*event):
        if event == ("cp3", "create", SERVER):
            assert started.wait(30)
        elif event[1] == "start" and event[2] == SERVER:
            started.set()
        kill(*event)

    started, world.hook = threading.Event(), kill_once_another_serves
    with pytest.raises(Killed):
        world.run(services=B)
    for machine in world.machines.values():
        machine.by_name.pop("lbforge-lock", None)
        if SERVER in machine.by_name:
            machine.by_name[SERVER]["State"]["Status"] = "running"
    store = Store(world)
    assert store.held["secrets"] == [aescbc("b")]
    world.run(services=then)
    store.assert_settled_on(then)


def test_only_lbforges_own_key_is_rotated(running):
    world = running(roles(1, 0), services=A)
    with pytest.raises(RefusedError, match="own key"):
        rotate(world.config, Request("rotate", world, check_ports=False), world, "encryption")
