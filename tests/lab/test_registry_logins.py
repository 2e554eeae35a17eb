"""containerd's own client with lbforge's files, against registries that have a token service."""

import base64
import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lbforge.config.sections.registries import Registry
from lbforge.lab.software import testing
from lbforge.progress import Progress
from lbforge.services.parts.registries import RegistrySettings
from tests.lab.harness import run

MANIFEST = b'{"schemaVersion": 2}'


def basic(user):
    return "Basic " + base64.b64encode(f"{user}:of {user}".encode()).decode()


@contextmanager
def registry(user, *, has_image):
    """Gives a token only for this user's login. Yields its entry and the logins that it saw."""
    seen = set()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            given = self.headers["Authorization"] or ""
            seen.update([given] * given.startswith("Basic"))
            if self.path.startswith("/token"):
                token = json.dumps({"token": user}).encode()
                self.answer(200 if given == basic(user) else 401, token)
            elif given != f"Bearer {user}":
                self.answer(401, b"")
            else:
                self.answer(200 if has_image else 404, MANIFEST)

        def do_HEAD(self):
            self.do_GET()

        def answer(self, status, body):
            self.send_response(status)
            self.send_header("WWW-Authenticate", f'Bearer realm="{url}/token",service="test"')
            self.send_header("Content-Type", "application/vnd.oci.image.manifest.v1+json")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Docker-Content-Digest", f"sha256:{hashlib.sha256(body).hexdigest()}")
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield {"url": url, "user": user, "password": f"of {user}"}, seen
        finally:
            server.shutdown()


@pytest.mark.parametrize("mirror_has_image", [True, False])
def test_each_login_reaches_its_own_token_service_and_no_other(tmp_path, mirror_has_image):
    testing.unpack("containerd", tmp_path, Progress())
    with (
        registry("origin", has_image=True) as (origin, at_origin),
        registry("mirror", has_image=mirror_has_image) as (mirror, at_mirror),
    ):
        entries = [Registry(**origin, mirrors=[mirror["url"]]), Registry(**mirror)]
        # The files for a containerd that cannot be had, read by the newest client that can.
        for name, file in RegistrySettings(entries, str(tmp_path), "2.4.0").files().items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(file.content)
        fetch = [tmp_path / "usr/bin/ctr", "content", "fetch-object"]
        image = f"{entries[0].url.host}/app:1"
        assert run([*fetch, f"--hosts-dir={tmp_path}/certs.d", image]).stdout == MANIFEST.decode()
    assert at_mirror == {basic("mirror")}
    assert at_origin == (set() if mirror_has_image else {basic("origin")})
