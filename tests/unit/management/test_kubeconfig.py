"""Reading a kubeconfig, and what a server then sees of it."""

import base64
import json
import os
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import partial
from http.server import BaseHTTPRequestHandler

import pytest
import yaml

from lbforge.cluster.management.connection import connect
from lbforge.cluster.management.kubeconfig import read_context
from lbforge.errors import InputError, LbforgeError, RefusedError
from lbforge.kube.client import ApiError, ApiUnavailableError
from lbforge.pki.certificates import new_authority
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
    statuses = ()

    def do_GET(self):
        body = json.dumps({"path": self.path, **self.headers}).encode()
        self.send_response(self.statuses.pop(0) if self.statuses else 200)
        self.send_header("Location", "/elsewhere")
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


def test_json_and_blank_fields_are_read(write, cluster):
    path = write({"token": "t", "client-key": "", "exec": None}, cluster | {"proxy-url": ""})
    path.write_text(json.dumps(yaml.safe_load(path.read_text())))
    assert seen(path)["Authorization"] == "Bearer t"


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
        ({"exec": plugin("", args=[[SECRET]])}, {}, r"args\[0\]: "),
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
    request = seen(write({"username": "me", "password": "pä€"}, cluster))
    assert (request["path"], request["Host"]) == ("/k8s/clusters/c-1/version", host)
    assert request["Authorization"] == f"Basic {b64('me:pä€')}"


def test_an_unknown_authority_is_refused_unless_the_file_says_otherwise(write, cluster):
    del cluster["certificate-authority"]
    with pytest.raises(ApiUnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
        seen(write({}, cluster))
    assert "Authorization" not in seen(write({}, cluster | {"insecure-skip-tls-verify": True}))


def test_a_proxy_gets_its_own_password_and_not_the_token(write, cluster):
    asked = []

    class Proxy(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            asked.append(self.headers)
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
    assert SECRET not in str(asked[0])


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
def test_a_plugin_runs_again_only_when_its_token_has_expired(write, cluster, year, tokens):
    status = f"{{'token': os.urandom(8).hex(), 'expirationTimestamp': '{year}-01-01T00:00:00Z'}}"
    script = f"import json, os; print(json.dumps({{'status': {status}}}))"
    with closing(connect(read_context(write({"exec": plugin(script)}, cluster), None))) as client:
        assert len({client.get("/version")["Authorization"] for _ in range(2)}) == tokens


def test_a_plugins_prompt_is_shown_without_a_terminal(write, cluster, capfd):
    script = (
        """import sys; print('open this', file=sys.stderr); print('{"status": {"token": "t"}}')"""
    )
    assert seen(write({"exec": plugin(script)}, cluster))["Authorization"] == "Bearer t"
    assert "open this" in capfd.readouterr().err


def test_a_token_file_wins_and_is_read_for_each_request(write, cluster, tmp_path):
    (tmp_path / "token").write_text("first\n")
    path = write({"token": "stale", "tokenFile": "token"}, cluster)
    with closing(connect(read_context(path, None))) as client:
        assert client.get("/version")["Authorization"] == "Bearer first"
        (tmp_path / "token").write_text("second\n")
        assert client.get("/version")["Authorization"] == "Bearer second"


@pytest.mark.parametrize("issued", [False, True], ids=["embedded", "from a plugin"])
def test_a_kill_leaves_no_key_behind_and_the_kubeconfig_as_it_was(write, cluster, tmp_path, issued):
    pair = new_authority("me", datetime.now(UTC))
    user = {"client-certificate-data": b64(pair.certificate), "client-key-data": b64(pair.key)}
    if issued:
        status = {"clientCertificateData": pair.certificate, "clientKeyData": pair.key}
        user = {"exec": plugin(f"print({json.dumps({'status': status})!r})")}
    cluster["certificate-authority-data"] = b64(
        (tmp_path / cluster["certificate-authority"]).read_text()
    )
    path = write(user, cluster)
    before = path.read_bytes()
    (temporary := tmp_path / "temporary").mkdir()
    script = f"""import os, pathlib, sys
from {connect.__module__} import connect
from {read_context.__module__} import read_context
connect(read_context(pathlib.Path(sys.argv[1]), None)).get("/version")
os.kill(os.getpid(), 9)"""
    done = subprocess.run(
        [sys.executable, "-c", script, path], env=os.environ | {"TMPDIR": temporary}
    )
    assert (done.returncode, list(temporary.iterdir()), path.read_bytes()) == (-9, [], before)


@pytest.mark.parametrize(
    ("statuses", "outcome"), [([503, 429, 200], 200), ([302], 302), ([403], 403)]
)
def test_only_a_busy_server_is_asked_again(write, cluster, statuses, outcome):
    with closing(connect(read_context(write({}, cluster), None))) as client:
        Echo.statuses = left = list(statuses)
        try:
            status = client.get("/version") and 200
        except ApiError as error:
            status = error.status
    assert (status, left) == (outcome, [])


def test_the_commands_do_not_import_the_kubernetes_package():
    script = "import sys, lbforge.commands.up; sys.exit('kubernetes' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_guard_stops_a_write_before_it_is_sent_and_lets_reads_pass(write, cluster):
    def refuse():
        raise RefusedError("the lock is lost")

    with closing(connect(read_context(write({}, cluster), None))) as client:
        guarded = client.guarded(refuse)
        assert guarded.get("/version")["path"] == "/version"
        with pytest.raises(RefusedError):
            guarded.create("/things", {})
        for passing in (partial(guarded.create, dryRun="All"), client.create):
            with pytest.raises(ApiError, match="HTTP 501"):
                passing("/things", None)
