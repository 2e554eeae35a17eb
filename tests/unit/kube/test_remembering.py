import threading

import pytest

from lbforge.cluster.remembering_client import RememberingKubeClient
from lbforge.kube.client import ApiError, ApiUnavailableError
from lbforge.parallel import meanwhile
from tests.unit.kube.tls_server import Reply, client_tls, status


@pytest.fixture
def remembering(identity):
    def connect(server, seconds=60):
        client = RememberingKubeClient([server.dial], client_tls(identity))
        client.remember(seconds)
        return client

    return connect


def test_a_read_is_sent_once_and_each_caller_has_its_own_copy(serve, remembering):
    server = serve(Reply({"n": 1}), status(404, "NotFound"), Reply({"n": 2}))
    client = remembering(server)
    client.get("/a")["n"] = "spoilt"
    assert [client.find("/b"), client.find("/b")] == [None, None]
    assert [client.get("/a"), client.get("/a", limit=1)] == [{"n": 1}, {"n": 2}]
    assert len(server.requests) == 3


def test_a_dry_run_is_a_read_that_goes_by_its_body(serve, remembering):
    server = serve(answer=lambda request: Reply(request.body))
    client = remembering(server)
    answers = [client.patch("/a", {"n": n}, "apply", dryRun="All")["n"] for n in (1, 2, 1)]
    assert (answers, len(server.requests)) == ([1, 2, 1], 2)


@pytest.mark.parametrize(
    "end",
    [
        lambda client: client.forget(),
        lambda client: client.remember(0),
        lambda client: client.patch("/other", {}),
        lambda client: client.delete("/other"),
    ],
)
def test_a_write_or_the_time_ends_it(serve, remembering, end):
    counts = iter(range(9))
    server = serve(answer=lambda r: Reply({"n": next(counts)} if r.path == "/a" else {}))
    client = remembering(server)
    client.get("/a")
    end(client)
    assert [client.get("/a"), client.get("/a")] == [{"n": 1}, {"n": 2}]


def test_a_failure_is_not_remembered(serve, remembering):
    client = remembering(serve(status(403, "Forbidden"), Reply({"n": 1})))
    with pytest.raises(ApiError):
        client.get("/a")
    assert client.get("/a") == {"n": 1}


def test_a_read_under_way_is_joined(serve, remembering):
    arrived, released = threading.Event(), threading.Event()

    def slowly(_):
        arrived.set()
        released.wait(30)
        return Reply({"n": 1})

    server = serve(answer=slowly)
    client = remembering(server)
    first = meanwhile(lambda: client.get("/a"))
    assert arrived.wait(30)
    second = meanwhile(lambda: client.get("/a"))
    released.set()
    assert first.result(30) == second.result(30) == {"n": 1}
    assert len(server.requests) == 1


def test_an_object_that_changes_between_a_read_and_a_dry_run_is_read_again(serve, remembering):
    server = serve(*(Reply({"metadata": {"resourceVersion": v}}) for v in "122"))
    client = remembering(server)
    client.get("/a")
    client.patch("/a", {}, "apply", dryRun="All")
    assert client.get("/a")["metadata"] == {"resourceVersion": "2"}


def test_a_closed_client_dials_no_more(serve, remembering):
    server = serve(Reply({}), Reply({}))
    client = remembering(server)
    client.get("/a")
    client.close()
    with pytest.raises(ApiUnavailableError, match="the command has ended"):
        client.get("/b")
    assert len(server.requests) == 1
