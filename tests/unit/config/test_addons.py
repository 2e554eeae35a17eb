import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lbforge.config.addons import read_addons
from lbforge.config.parse.download import download
from lbforge.errors import InputError


def manifest(name):
    return f"{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    done = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404 if "absent" in self.path else 200)
            self.end_headers()
            self.wfile.write(manifest("remote").encode())
            for _ in range(1000 if "trickle" in self.path else 0):
                if done.wait(0.01):
                    return
                self.wfile.write(b" ")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{http.server_port}"
        done.set()
        http.shutdown()


def test_inline_files_and_urls_come_in_order_with_lists_flattened(load, tmp_path, server):
    listed = f"---\n---\nkind: List\nitems: [{manifest('b')}, {manifest('c')}]\n"
    (tmp_path / "a.yml").write_text(listed, encoding="utf-16")
    text = f"addons: '{manifest('a')}'\naddons_include: [a.yml, '{server}/m']"
    config = load(text, tmp_path / "cluster.yml")
    assert [o["metadata"]["name"] for o in read_addons(config)] == ["a", "b", "c", "remote"]
    assert len(read_addons(config, fetch_urls=False)) == 3


def test_values_are_json_with_kubectls_types(load):
    spec = "[2024-01-02T03:04:05Z, 0644, '1', 1.5, yes, ~, =, 12:30, .inf, !!str 2, {80: x}]"
    (item,) = read_addons(load(f"addons: |\n  {manifest('a')[:-1]}, spec: {spec}}}"))
    assert json.dumps(item["spec"]) == (
        '["2024-01-02T03:04:05Z", 420, "1", 1.5, true, null, "=", "12:30", ".inf", "2", '
        '{"80": "x"}]'
    )


def test_every_source_reports_its_problems(load, tmp_path, server):
    (tmp_path / "bad.yml").write_text("a: b\n c: hunter2\n")
    config = load(
        f"addons: |\n  {manifest('a')}\n  ---\n  kind: Pod\n"
        f"addons_include: [bad.yml, gone.yml, '{server}/absent?token=hunter2']",
        tmp_path / "cluster.yml",
    )
    with pytest.raises(InputError) as raised:
        read_addons(config)
    inline, bad, gone, absent = raised.value.details
    assert inline == "cluster.yml:4: not a Kubernetes object: it needs apiVersion, metadata.name"
    assert "bad.yml:2: not valid YAML" in bad
    assert gone.startswith("cluster.yml:5: addons_include[1]: cannot read")
    assert absent.endswith("/absent answered HTTP 404")
    assert "hunter2" not in str(raised.value)


def test_downloads_are_bounded(server):
    with pytest.raises(InputError, match="larger than"):
        download(f"{server}/m", 10, 30)
    with pytest.raises(InputError, match=r"did not arrive|timed out"):
        download(f"{server}/trickle", 10_000, 0.3)


@pytest.mark.parametrize(
    "body",
    [
        "#" + "x" * 18_000_000,
        "a: &a [" + "x," * 1000 + "]\nb: [" + "*a," * 700 + "]",
    ],
    ids=["bytes", "values"],
)
def test_sources_that_are_each_small_enough_have_a_limit_together(load, tmp_path, body):
    (tmp_path / "a.yml").write_text(f"apiVersion: v1\nkind: A\nmetadata: {{name: a}}\n{body}\n")
    config = load("addons_include: [a.yml, a.yml, a.yml, absent.yml]", tmp_path / "c.yml")
    with pytest.raises(InputError) as raised:
        read_addons(config)
    (detail,) = raised.value.details
    assert "addons_include[2]: with this source, the add-ons together have more than" in detail
