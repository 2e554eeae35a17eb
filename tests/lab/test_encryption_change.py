"""A change to a custom encryption on two API servers, while each reads what the other writes."""

import itertools
from contextlib import ExitStack, suppress

import pytest

from tests.lab.harness import started_lab
from tests.lab.keys import encryption, reads_back, stored, write_secret
from tests.lab.observers import api_client, observing

pytestmark = pytest.mark.long
SECRETS = "/api/v1/namespaces/default/secrets"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    shape = ("--control-planes=2", "--workers=0")
    with started_lab(tmp_path_factory.mktemp("encryption"), *shape) as lab:
        # It never answers, having no node to run on, and must hold up nothing.
        lab.set("monitoring", {"provider": "metrics-server", "node_selector": {"no": "node"}})
        lab.lbforge("up")
        yield lab


def exchange(lab, writer, reader):
    """A request that is true if both servers were up. One for a single object goes to etcd."""
    write, read = (api_client(lab, lab.addresses[host], 6443) for host in (writer, reader))
    numbers = itertools.count()

    def request():
        name = f"{writer}-{next(numbers)}"
        with suppress(OSError):
            try:
                write(SECRETS, "POST", {"metadata": {"name": name}})
                return bool(read(f"{SECRETS}/{name}") and read(f"{SECRETS}/before"))
            except AssertionError as refusal:
                # A server that starts or stops turns requests away; one that lacks a key says 500.
                if "(500," in str(refusal):
                    raise
        return False

    return request


@pytest.mark.spends_lab
def test_no_secret_is_unreadable_at_any_point(lab):
    write_secret(lab, "before")
    lab.set("services.kube-api.secrets_encryption_config", encryption("mine"))
    assert "encryption of secrets" in lab.lbforge("plan").stdout
    with ExitStack() as stack:
        observers = [
            stack.enter_context(observing(lab, None, exchange(lab, *pair), 0.5))
            for pair in itertools.permutations(("cp1", "cp2"))
        ]
        lab.lbforge("up")
    for observer in observers:
        observer.assert_no_failures()
        assert any(observer.results)
    assert stored(lab, "secrets/default/before").startswith("k8s:enc:aescbc:v1:mine:")
    assert reads_back(lab, "before")
    assert len(lab.get("secrets")["items"]) > 1
    lab.lbforge("plan", "--check")

    # It needs no answer from metrics-server either.
    lab.lbforge("remove", "--force")
    assert not lab.state.exists()
    assert lab.all_containers() == {}
