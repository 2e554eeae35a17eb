"""Reading a kubeconfig, and what a server then sees of it."""

import base64
import json
import select
import socket
import socketserver
import ssl
import sys
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler

import pytest
import yaml

from lbforge.errors import InputError, LbforgeError
from lbforge.kube.client import ApiUnavailableError
from lbforge.phases.endpoint.management.connection import connect
from lbforge.phases.endpoint.management.credentials import Credentials
from lbforge.phases.endpoint.management.kubeconfig import read_context
from tests.unit.kube.tls_server import write_identity

SECRET = "hunter2"
EXEC_VERSION = "client.authentication.k8s.io/v1"


def b64(text):
    return base64.b64encode(text.encode()).decode()


@pytest.fixture
def write(tmp_path):
    def write(user=None, cluster=None, contexts=("a",), current="a"):
        document = {
            "current-context": current,
            "contexts": [{"name": n, "context": {"cluster": "c", "user": "u"}} for n in contexts],
            "clusters": [
                {"name": "unused", "cluster": {"server": "nonsense"}},
                {"name": "c", "cluster": {"server": "https://localhost:1"} | (cluster or {})},
            ],
            "users": [{"name": "u", "user": user}],
        }
        (tmp_path / "config").write_text(yaml.safe_dump(document))
        return tmp_path / "config"

    return write


@contextmanager
def serving(handler, tls=None):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps({"path": self.path, **self.headers}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def cluster(tmp_path):
    identity = write_identity(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(identity)
    with serving(Echo, tls) as port:
        yield {"server": f"https://localhost:{port}", "certificate-authority": identity.name}


def seen(path):
    with closing(connect(read_context(path, None))) as client:
        return client.get("/version")


def plugin(script, **fields):
    return {"apiVersion": EXEC_VERSION, "command": sys.executable, "args": ["-c", script]} | fields


@pytest.mark.parametrize(
    ("name", "last_used", "chosen"),
    [(None, None, "b"), (None, "a", "a"), (None, "gone", "b"), ("123", "a", "123")],
)
def test_which_context_is_used(write, name, last_used, chosen):
    path = write(contexts=("a", "b", 123), current="b")
    assert read_context(path, name, last_used=last_used).name == chosen


def test_a_missing_context_is_an_error_unless_there_is_only_one(write):
    assert read_context(write(current=""), None).name == "a"
    with pytest.raises(InputError, match=r"(?s)no current context.*one of a, b"):
        read_context(write(contexts=("a", "b"), current=""), None)
    with pytest.raises(InputError, match="no context named 'b'"):
        read_context(write(), "b")


def test_json_and_blank_fields_are_read(write):
    path = write({"token": "t", "client-key": "", "exec": None}, {"proxy-url": ""})
    path.write_text(json.dumps(yaml.safe_load(path.read_text())))
    assert Credentials(read_context(path, None)).authorization() == "Bearer t"


@pytest.mark.parametrize(
    "text", ["", "[]", "contexts: 3", "contexts: [{name: a, context: 3}]", f"token: {SECRET}: ["]
)
def test_what_is_no_kubeconfig(tmp_path, text):
    (tmp_path / "config").write_text(text)
    with pytest.raises(InputError) as refusal:
        read_context(tmp_path / "config", None)
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize(
    ("user", "cluster", "message"),
    [
        ({"client-key-data": f"{SECRET}!"}, {}, "client-key-data: expected PEM text in base64"),
        ({"client-key-data": b64(SECRET)}, {}, "certificate and its key go together"),
        ({"client-key-data": b64(SECRET), "client-certificate-data": b64("x")}, {}, "be used"),
        ({"client-key": "absent"}, {}, "cannot read"),
        ({"token": f"{SECRET}\nmore"}, {}, "not one line"),
        ({"token": [SECRET]}, {}, "token: "),
        ({"auth-provider": {"config": {"id-token": SECRET}}}, {}, "exec plugin"),
        ({"token": SECRET, "as": "someone"}, {}, "does not impersonate"),
        (
            {"exec": {"apiVersion": "v", "command": "./absent", "installHint": "get it"}},
            {},
            "get it",
        ),
        ({"exec": plugin("", interactiveMode="Always")}, {}, "needs a terminal"),
        ({"exec": plugin(f"print('{SECRET}'); exit(7)")}, {}, "exit code 7"),
        ({"exec": plugin(f"print('{SECRET}')")}, {}, "did not print an ExecCredential"),
        ({"exec": plugin("""print('{"status": {}}')""")}, {}, "neither a token nor"),
        ({}, {"server": "http://localhost:1"}, "https://"),
        ({}, {"server": f"https://me:{SECRET}@localhost:1"}, "without a user name"),
        ({}, {"certificate-authority-data": b64(SECRET)}, "not PEM"),
        ({}, {"certificate-authority-data": b64("x"), "insecure-skip-tls-verify": True}, "go with"),
        ({}, {"proxy-url": f"socks5://me:{SECRET}@localhost:1"}, "not an http:// proxy"),
    ],
)
def test_a_fault_is_named_and_no_secret_with_it(write, user, cluster, message):
    with pytest.raises(LbforgeError, match=message) as refusal:
        seen(write(user, cluster))
    assert SECRET not in str(refusal.value)


def test_a_gateways_path_host_and_password_are_sent(write, cluster):
    host = cluster["server"].removeprefix("https://")
    cluster["server"] += "/k8s/clusters/c-1/"
    request = seen(write({"username": "me", "password": SECRET}, cluster))
    assert (request["path"], request["Host"]) == ("/k8s/clusters/c-1/version", host)
    assert request["Authorization"] == f"Basic {b64(f'me:{SECRET}')}"


def test_an_unknown_authority_is_refused_unless_the_file_says_otherwise(write, cluster):
    del cluster["certificate-authority"]
    with pytest.raises(ApiUnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
        seen(write({}, cluster))
    assert "Authorization" not in seen(write({}, cluster | {"insecure-skip-tls-verify": True}))


def test_a_proxy_gets_its_own_password_and_not_the_token(write, cluster):
    asked = []

    class Proxy(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            asked.append(dict(self.headers))
            with socket.create_connection(("127.0.0.1", self.path.split(":")[1])) as server:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {server: self.connection, self.connection: server}
                while ready := select.select(list(other), [], [], 10)[0]:
                    if not (data := ready[0].recv(65536)):
                        return
                    other[ready[0]].sendall(data)

    with serving(Proxy) as port:
        cluster["proxy-url"] = f"http://me:p%40ss@127.0.0.1:{port}"
        request = seen(write({"token": SECRET}, cluster))
    assert (request["Authorization"], "Proxy-Authorization" in request) == (
        f"Bearer {SECRET}",
        False,
    )
    assert [headers["Proxy-Authorization"] for headers in asked] == [f"Basic {b64('me:p@ss')}"]
    assert SECRET not in str(asked)


def test_a_plugin_beside_the_file_gets_its_arguments_and_the_cluster(write, cluster, tmp_path):
    (tmp_path / "login").write_text(
        '#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" >"$1"\n'
        """printf '{"status": {"token": "%s"}}' "$WORD"\n"""
    )
    (tmp_path / "login").chmod(0o755)
    login = {
        "apiVersion": EXEC_VERSION,
        "command": "./login",
        "args": [str(tmp_path / "the info")],
        "env": [{"name": "WORD", "value": "$(word)"}],
        "provideClusterInfo": True,
        "interactiveMode": "Never",
    }
    config = {"audience": "a", "retries": 3, "strict": True}
    cluster["extensions"] = [{"name": "client.authentication.k8s.io/exec", "extension": config}]
    assert seen(write({"exec": login}, cluster))["Authorization"] == "Bearer $(word)"
    info = json.loads((tmp_path / "the info").read_text())
    assert (info["apiVersion"], info["spec"]["interactive"]) == (EXEC_VERSION, False)
    assert info["spec"]["cluster"].items() >= {"server": cluster["server"]}.items()
    assert info["spec"]["cluster"]["config"] == config


@pytest.mark.parametrize(("year", "tokens"), [(2000, 2), (2999, 1)])
def test_a_plugin_runs_again_only_when_its_token_has_expired(write, year, tokens):
    status = f"{{'token': os.urandom(8).hex(), 'expirationTimestamp': '{year}-01-01T00:00:00Z'}}"
    script = f"import json, os; print(json.dumps({{'status': {status}}}))"
    credentials = Credentials(read_context(write({"exec": plugin(script)}), None))
    assert len({credentials.authorization(), credentials.authorization()}) == tokens
