"""Against a registry with tokens, which the lab's lacks, and with faults."""

import base64
import hashlib
import io
import json
import re
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from lbforge.config.image_names import image_name
from lbforge.config.sections.registries import Registry
from lbforge.errors import LbforgeError
from lbforge.images import store
from lbforge.images.registry import Client
from lbforge.images.transfer import Pusher, fetch
from tests.unit.images.archives import saved


class Handler(BaseHTTPRequestHandler):
    def do(self):
        server, url = self.server, urlsplit(self.path)
        query, given = parse_qs(url.query), self.headers.get("Authorization")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.seen.append(url.path)
        if fault := server.fault(url.path):
            return self.answer(*fault[:2], **dict(fault[2:]))
        if url.path == "/storage" and self.command == "GET":
            server.storage_saw.append(given)
            return self.answer(200, server.held["team/app", query["digest"][0]])
        if url.path == "/storage":
            server.storage_saw.append(given)
            server.held[query["repository"][0], query["digest"][0]] = body
            return self.answer(201)
        if url.path == "/token":
            if given != f"Basic {base64.b64encode(b'u:hunter2').decode()}":
                return self.answer(401)
            token = f"{query['scope'][0]} {len(server.seen)}"
            server.tokens[token] = server.uses_of_a_token
            return self.answer(200, json.dumps({server.token_key: token}).encode())
        repository, name = re.match(r"/v2/(.+)/(?:blobs|manifests)/(.*)", url.path).groups()
        token = str(given).removeprefix("Bearer ")
        if not (token.startswith(f"repository:{repository} ") and server.tokens[token]):
            realm = f"http://127.0.0.1:{server.server_port}/token"
            challenge = f'Bearer realm="{realm}",service="s",scope="repository:{repository}"'
            headers = [each.replace("BEARER", challenge) for each in server.challenges]
            return self.answer(401, **{"WWW-Authenticate": headers})
        server.tokens[token] -= 1
        if self.command == "GET" and "/blobs/" in url.path:
            return self.answer(
                307, Location=f"http://localhost:{server.server_port}/storage?digest={name}"
            )
        if self.command == "POST":
            elsewhere = f"http://localhost:{server.server_port}/storage?repository={repository}"
            return self.answer(202, Location=elsewhere)
        if self.command == "PUT":
            server.held[repository, name] = body
            return self.answer(201)
        found = server.held.get((repository, name))
        return self.answer(404) if found is None else self.answer(200, found)

    do_GET = do_HEAD = do_POST = do_PUT = do

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, values in (headers | {"Content-Length": len(body)}).items():
            for value in values if isinstance(values, list) else [values]:
                self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.held, server.storage_saw, server.seen = {}, [], []
        server.tokens, server.uses_of_a_token, server.token_key = {}, 100, "token"
        server.challenges, server.fault = ["BEARER"], lambda _: None
        host = f"127.0.0.1:{server.server_port}"
        server.entry = Registry(url=f"http://{host}", user="u", password="hunter2")
        server.name = image_name(f"{host}/team/app:1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def push(server, arch, layer, entry=None):
    image = store.add("app:1", arch, io.BytesIO(saved(layer, arch=arch)))
    with Client(entry or server.entry) as client:
        return Pusher(client).push(server.name, {arch: image}), image


def test_architectures_add_up_under_one_tag_and_none_is_replaced(server, cache):
    _, first = push(server, "amd64", b"first")
    _, second = push(server, "arm64", b"second")
    assert push(server, "amd64", b"another build")[0] == 0
    shutil.rmtree(cache)
    for image in (first, second):
        fetched = fetch(server.name, "copy:1", image.arch, [server.entry])
        assert (fetched.config, fetched.layers) == (image.config, image.layers)


def round_trip(server, cache):
    _, image = push(server, "amd64", b"layer")
    shutil.rmtree(cache)
    assert fetch(server.name, "copy:1", "amd64", [server.entry]).layers == image.layers


def test_the_login_stays_away_from_where_layers_are_stored(server, cache):
    round_trip(server, cache)
    assert server.storage_saw == [None] * 4


@pytest.mark.parametrize(
    "headers",
    [
        ['Basic realm="other", BEARER'],
        ['BEARER, Basic realm="other"'],
        ["Negotiate", 'Basic realm="other"', "BEARER"],
    ],
)
def test_the_token_challenge_is_found_among_others(server, cache, headers):
    server.challenges = headers
    round_trip(server, cache)


@pytest.mark.parametrize(
    ("header", "message"),
    [("Negotiate, NTLM", "asks for negotiate or ntlm"), ('Bearer scope="a"', "names no service")],
)
def test_a_challenge_that_cannot_be_met_is_named(server, header, message):
    server.challenges = [header]
    with pytest.raises(LbforgeError, match=message):
        push(server, "amd64", b"layer")
    assert len(server.seen) == 1


def test_an_oauth_token_that_expires_at_every_step_is_renewed(server, cache):
    server.uses_of_a_token, server.token_key = 1, "access_token"
    round_trip(server, cache)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        *((page, "did not answer in JSON") for page in (b"<html>hunter2", b"", b"\xff\xfe\xfd")),
        *((b, "gave no token") for b in (b"[]", b"{}", b'{"token": 1}', b'{"access_token": ""}')),
        *((b, "gave no token") for b in (rb'{"token": "hunter\n"}', rb'{"token": "\u20ac"}')),
    ],
)
def test_a_token_reply_of_no_use_is_named_and_not_quoted(server, reply, message):
    server.fault = lambda path: path == "/token" and (200, reply)
    with pytest.raises(LbforgeError, match=f"token service at 127.0.0.1 {message}") as raised:
        push(server, "amd64", b"layer")
    assert "hunter" not in str(raised.value)


@pytest.mark.parametrize(
    "part", ["/manifests/1", "/manifests/sha256", "/blobs/uploads", "/storage"]
)
def test_a_web_page_with_status_200_is_no_finished_push(server, part):
    server.fault = lambda path: part in path and (200, b"<html>Log in</html>")
    with pytest.raises(LbforgeError, match="does not answer as a registry"):
        push(server, "amd64", b"layer")


@pytest.mark.parametrize("status", [429, 503])
def test_each_request_outlasts_a_busy_registry(server, cache, status):
    server.fault = lambda _: len(server.seen) % 3 == 1 and (status, b"", ("Retry-After", 0))
    round_trip(server, cache)


@pytest.mark.parametrize(
    ("asked", "expected"), [("7", [7] * 4), ("soon", [1, 2, 4, 8]), ("21600", [])]
)
def test_retries_wait_as_long_as_they_are_told_and_end(server, monkeypatch, asked, expected):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    server.fault = lambda _: (429, b"", ("Retry-After", asked))
    with pytest.raises(LbforgeError, match="answered HTTP 429"):
        push(server, "amd64", b"layer")
    assert pauses == expected


def test_a_wrong_password_names_the_user_and_not_itself(server):
    wrong = Registry(url=server.entry.url, user="u", password="hunter3")
    with pytest.raises(LbforgeError, match="refused the user u") as raised:
        push(server, "amd64", b"layer", wrong)
    assert "hunter" not in str(raised.value)


def test_a_damaged_layer_and_a_missing_architecture_are_named(server, cache):
    _, image = push(server, "amd64", b"layer")
    digest = f"sha256:{hashlib.sha256(image.layers[0].read_bytes()).hexdigest()}"
    server.held["team/app", digest] += b"more"
    fetch(server.name, "cached:1", "amd64", [server.entry])  # It has no need to ask for the layer.
    shutil.rmtree(cache)
    with pytest.raises(LbforgeError, match="sent a damaged copy"):
        fetch(server.name, "copy:1", "amd64", [server.entry])
    with pytest.raises(LbforgeError, match="no build for arm64"):
        fetch(server.name, "copy:1", "arm64", [server.entry])
    assert store.find("copy:1", "amd64") is None


def test_nothing_is_added_to_a_tag_that_holds_a_single_image(server):
    server.held["team/app", "1"] = single = b'{"schemaVersion": 2, "layers": []}'
    assert push(server, "arm64", b"layer")[0] is None
    assert server.held == {("team/app", "1"): single}
