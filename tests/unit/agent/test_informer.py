import pytest

from lbforge.agent.informer import Informer
from lbforge.kube.client import ApiError, ApiUnavailableError


class ScriptedClient:
    def __init__(self):
        self.lists, self.watches, self.watched_from = [], [], []

    def pages(self, path):
        return self._play(self.lists.pop(0))

    def watch(self, path, **query):
        self.watched_from.append(query["resourceVersion"])
        return self._play(self.watches.pop(0))

    def _play(self, script):
        for step in script:
            if isinstance(step, Exception):
                raise step
            yield step


def thing(uid, version="1", colour="red"):
    return {"metadata": {"uid": uid, "resourceVersion": version}, "colour": colour}


def page(version, *items):
    return {"metadata": {"resourceVersion": version}, "items": list(items)}


def event(kind, *args):
    return {"type": kind, "object": thing(*args)}


@pytest.fixture
def client():
    return ScriptedClient()


@pytest.fixture
def seen():
    return []


@pytest.fixture
def informer(client, seen):
    informer = Informer(client, "/x", lambda o: o["colour"])
    informer.subscribe(lambda: seen.append(informer.cache))
    return informer


def test_only_changes_to_a_summary_are_announced(client, informer, seen):
    client.lists = [[page("1", thing("a")), page("1", thing("b"))]]
    client.watches = [
        [event("MODIFIED", "a", "2"), event("MODIFIED", "a", "3", "blue")],
        [event("DELETED", "b", "4"), event("BOOKMARK", "", "9")],
        [],
    ]
    for _ in range(3):
        informer.follow()
    assert seen == [{"a": "red", "b": "red"}, {"a": "blue", "b": "red"}, {"a": "blue"}]
    assert client.watched_from == ["1", "3", "9"]


def test_a_list_that_fails_part_way_is_no_list(client, informer, seen):
    client.lists = [[page("1", thing("a")), ApiUnavailableError("down")], [page("1")]]
    client.watches = [[]]
    informer.follow()
    assert (informer.cache, informer.problem, seen) == (None, "down", [])
    informer.follow()
    assert (informer.problem, seen) == ("", [{}])


@pytest.mark.parametrize("error", [ApiError("gone", status=410), ApiUnavailableError("down")])
def test_a_failed_watch_keeps_the_cache_until_a_new_list_is_read(client, informer, seen, error):
    client.lists = [[page("1", thing("a"))], [ApiError("no", status=403)], [page("7", thing("b"))]]
    client.watches = [[error], []]
    for _ in range(3):
        informer.follow()
    assert seen == [{"a": "red"}, {"b": "red"}]
    assert client.watched_from == ["1", "7"]
