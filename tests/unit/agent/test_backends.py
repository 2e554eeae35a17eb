import pytest

from lbforge.agent.api_balancer.backends import Candidate, summarize_candidate, wanted_servers
from lbforge.balancer.haproxy import API_SERVER_LABEL

SEED = {"cp1": "192.0.2.1", "cp2": "192.0.2.2"}
ROLE = {"node-role.kubernetes.io/worker": "true"}


def node(name, labels=None):
    status = {"addresses": [{"type": "InternalIP", "address": "192.0.2.66"}]}
    return summarize_candidate({"metadata": {"name": name, "labels": labels}, "status": status})


def server(name, address):
    return node(name, ROLE | {API_SERVER_LABEL: address})


def test_the_address_is_the_labels_and_never_the_one_that_the_kubelet_reports():
    assert server("cp1", "192.0.2.1") == Candidate("cp1", "192.0.2.1", labelled=True)


@pytest.mark.parametrize(
    "labels",
    [
        {"node-role.kubernetes.io/controlplane": "true"},
        {"lbforge.io/lbforge-api-server": "192.0.2.9"},
        {API_SERVER_LABEL: "192.0.2.9 backup"},
        {API_SERVER_LABEL: ""},
    ],
)
def test_nothing_else_makes_a_backend(labels):
    assert wanted_servers([node("w1", labels)], SEED) == {}


def test_nodes_that_are_labelled_one_by_one_never_shrink_the_list():
    assert wanted_servers([server("cp1", "192.0.2.1"), node("cp2"), node("w1")], SEED) == SEED


@pytest.mark.parametrize("second", [[], [node("cp2", ROLE)]], ids=["deleted", "now a worker"])
def test_a_server_that_is_one_no_more_is_dropped(second):
    assert wanted_servers([server("cp1", "192.0.2.7"), *second], SEED) == {"cp1": "192.0.2.7"}
