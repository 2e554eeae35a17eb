"""Plain HTTP through a real proxy. The lab has the tunnel for HTTPS."""

import io
import shutil
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from lbforge.backup.s3 import Bucket
from lbforge.errors import LbforgeError
from tests.lab.harness import eventually


class Store(BaseHTTPRequestHandler):
    def do_PUT(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.seen = (self.path, self.headers, body)
        self.send_response(200)
        self.end_headers()


@pytest.fixture
def proxy(tmp_path):
    if not shutil.which("tinyproxy"):
        pytest.skip("the proxy is Debian's tinyproxy-bin")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log = tmp_path / "log"
    log.touch()
    settings = f'Listen 127.0.0.1\nPort {port}\nBasicAuth u hunter2\nLogFile "{log}"\n'
    (tmp_path / "conf").write_text(settings)
    with subprocess.Popen(["tinyproxy", "-d", "-c", tmp_path / "conf"]) as server:
        try:
            eventually(lambda: "Accepting connections" in log.read_text(), 20, 0.02)
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


def test_an_upload_goes_through_the_proxy_with_its_login(proxy):
    with HTTPServer(("127.0.0.1", 0), Store) as store:
        threading.Thread(target=store.handle_request, daemon=True).start()
        settings = (f"http://127.0.0.1:{store.server_port}", "b", "", "r", "a", "s")
        with pytest.raises(LbforgeError, match="through the proxy: ") as raised:
            Bucket(*settings, proxy=f"http://u:hunter3@{proxy}").upload("f", io.BytesIO(b"data"))
        assert "hunter" not in str(raised.value)
        Bucket(*settings, proxy=f"http://u:hunter2@{proxy}").upload("f", io.BytesIO(b"data"))
    path, headers, body = store.seen
    assert (path, body) == ("/b/f", b"data")
    assert "tinyproxy" in headers["Via"]
    assert "Proxy-Authorization" not in headers
