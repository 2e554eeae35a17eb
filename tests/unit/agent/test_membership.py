from contextlib import suppress
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from lbforge.agent.membership import Membership
from lbforge.agent.node_summary import summarize
from lbforge.agent_api.denial import REMOVED
from lbforge.balancer.haproxy import render_backends
from lbforge.kube.client import ApiError, ApiUnavailableError

LOCAL, OWN, OTHER = ("127.0.0.1", 6444), ("192.0.2.1", 6443), ("192.0.2.2", 6443)
ENDPOINT = ("api.example.com", 443)
DENIAL = ApiError(f'nodes "cp1" is forbidden: {REMOVED}', status=403)


def first_pass(directory, answers):
    """Beside an API server of its own, which lists the host as ever. Gives whether it left."""
    (directory / "backends").write_text(render_backends({"cp1": OWN[0], "cp2": OTHER[0]}, "/tls"))
    (directory / "endpoint").write_text("api.example.com 443\n")
    settings = SimpleNamespace(
        node_name="cp1",
        api_server=LOCAL,
        balancer=SimpleNamespace(backends_file=directory / "backends", pulse=False),
        live_directory=directory,
        nodes_file=directory / "nodes",
    )
    status = {"addresses": [{"type": "InternalIP", "address": OWN[0]}]}
    nodes = Mock(cache={"uid": summarize({"metadata": {"name": "cp1"}, "status": status})})
    leave = Mock(side_effect=SystemExit)

    def connect(server):
        return Mock(get=Mock(side_effect=answers.get(server)))

    with suppress(SystemExit):
        Membership(settings, nodes, connect, leave).reconcile()
    return leave.called


@pytest.mark.parametrize("server", [LOCAL, OTHER, ENDPOINT])
def test_one_servers_denial_counts_before_anything_may_be_announced(tmp_path, server):
    assert first_pass(tmp_path, {server: DENIAL})
    assert not (tmp_path / "nodes").exists()


@pytest.mark.parametrize(
    "error",
    [
        ApiError("RBAC: access denied", status=403),
        ApiError(REMOVED, status=401),
        ApiError("no such Node", status=404),
        ApiUnavailableError("down"),
    ],
)
def test_no_other_answer_stops_anything(tmp_path, error):
    assert not first_pass(tmp_path, dict.fromkeys((LOCAL, OWN, OTHER, ENDPOINT), error))
    assert (tmp_path / "nodes").read_text() == "192.0.2.1\n"
