"""Against a registry with tokens, which the lab's lacks, and with faults."""

import base64
import hashlib
import io
import json
import re
import shutil
import threading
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
        if url.path == "/storage":
            server.storage_saw.append(given)
            server.held[query["repository"][0], query["digest"][0]] = body
            return self.answer(201)
        if url.path == "/token":
            if given != f"Basic {base64.b64encode(b'u:hunter2').decode()}":
                return self.answer(401)
            return self.answer(200, json.dumps({"token": query["scope"][0]}).encode())
        repository, name = re.match(r"/v2/(.+)/(?:blobs|manifests)/(.*)", url.path).groups()
        if given != f"Bearer repository:{repository}":
            realm = f"http://127.0.0.1:{server.server_port}/token"
            challenge = f'Bearer realm="{realm}",service="s",scope="repository:{repository}"'
            return self.answer(401, **{"WWW-Authenticate": challenge})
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
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.held, server.storage_saw = {}, []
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


def test_the_login_stays_away_from_where_layers_are_stored(server):
    push(server, "amd64", b"layer")
    assert server.storage_saw == [None, None]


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
