from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from lbforge.cli.main import app
from lbforge.config.loader import MAX_BYTES, load_config, parse_config
from lbforge.config.model import ClusterConfig
from lbforge.config.parse.section import keys_of
from lbforge.errors import InputError
from tests.unit.config.conftest import ONE_NODE

quick = settings(derandomize=True, database=None, deadline=None, max_examples=150)

FILE = """---
# café
x-host: &host {user: u, port: "2222", role: Worker}
nodes:
  - <<: *host
    address: " CP1.Example.com "
    role: [control-plane, ETCD, etcd]
  - <<: [*host]
    address: w1.example.com
    labels: {ssd: yes, rack: 010, empty: }
services:
  kubelet:
    fail_swap_on: Yes
    extra_args: {--ratio: 1.30, max_pods: 0x10, switch: off, at: 12:30}
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_keeps_its_meaning(tmp_path, encoding, newline):
    text = "\ufeff" * (encoding == "utf-16-be") + FILE.replace("\n", newline)
    (path := tmp_path / "c.yml").write_bytes(text.encode(encoding))
    config = load_config(path)
    assert [(node.name, node.port, node.role) for node in config.nodes] == [
        ("cp1.example.com", 2222, ("controlplane", "etcd")),
        ("w1.example.com", 2222, ("worker",)),
    ]
    assert config.nodes[1].labels == {"ssd": "yes", "rack": "010", "empty": ""}
    kubelet = config.services.kubelet
    assert kubelet.fail_swap_on is True
    assert kubelet.extra_args == {
        "ratio": "1.30",
        "max-pods": "0x10",
        "switch": "off",
        "at": "12:30",
    }
    assert config.locate("services") == "c.yml:11"


def aliases(levels):
    rows = (f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, levels))
    return "x-0: &a0 x\n" + "".join(rows)


REFUSED = {
    "c.yml is empty": b"# nothing\n",
    "c.yml:2: a tab": b"nodes:\n\t- a\n",
    "c.yml:2: this is not UTF-8": b"a: 1\n# caf\xe9\n",
    "c.yml:2: a control character": b"a: 1\nb: \x1b\n",
    "(?s)c.yml:1: a control character.*as UTF-8": FILE.encode("utf-32"),
    "c.yml:3: a second YAML document": b"a: 1\n---\nb: 2\n",
    "c.yml:1: expected a mapping": b"- a\n",
    "template": b"a: {{ name }}\n",
    "no anchor": b"a: &a [*a]\n",
    "100 levels": b"[" * 200 + b"]" * 200,
    "nest(ed|ing)": b"[" * 100_000,
    "c.yml:1: remove this Markdown": b"```yaml\na: 1\n```\n",
    "c.yml:1: a no-break space": "a:\xa01\nb: 2\n".encode(),
    "c.yml:2: .*no-break space": "dns:\n\xa0\xa0provider: none\n".encode(),
    "levels deep": b"a: &a " + b"[" * 60 + b"]" * 60 + b"\nb: " + b"[" * 60 + b"*a" + b"]" * 60,
    "aliases expanded": aliases(12).encode(),
    "limit of 10 MB": b"#" * (MAX_BYTES + 1),
    "at most 5,000": b"nodes:\n" + b"- {address: a}\n" * 5001,
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_their_cause(tmp_path, message):
    (path := tmp_path / "c.yml").write_bytes(REFUSED[message])
    with pytest.raises(InputError, match=message):
        load_config(path)


@quick
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n")))
def test_a_flag_value_stays_as_written(load, value):
    text = yaml.safe_dump({"services": {"etcd": {"extra_args": {"a": value}}}})
    assert load(text).services.etcd.extra_args == {"a": value}


def loads_or_explains(text):
    try:
        return bool(parse_config(text, Path("c.yml")).nodes)
    except InputError as error:
        return all(line.startswith("c.yml") for line in error.details or [error.message])


@quick
@given(st.integers(0, len(FILE)), st.integers(0, 9), st.text("-:&*![]{}<|\"' \t\n,a1", max_size=4))
def test_a_damaged_file_loads_or_is_explained(start, length, inserted):
    assert loads_or_explains(FILE[:start] + inserted + FILE[start + length :])


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


def every_key(section, at=()):
    for name, inner in keys_of(section).items():
        yield (*at, name)
        if inner:
            yield from every_key(
                inner, (*at, name, 0) if name in ("nodes", "taints") else (*at, name)
            )


@settings(quick, max_examples=600)
@given(st.sampled_from(list(every_key(ClusterConfig))), ANYTHING)
def test_any_value_for_any_key_loads_or_is_explained(key, value):
    node = {"address": "a", "user": "u", "role": "etcd, controlplane"}
    place = document = {"nodes": [node | {"taints": [{"key": "k", "effect": "NoExecute"}]}]}
    for part in key[:-1]:
        place = place[part] if part == 0 else place.setdefault(part, {})
    place[key[-1]] = value
    assert loads_or_explains(yaml.safe_dump(document))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: f"%YAML 1.1\n{text}...\n",
        lambda text: f"{text}---\n# nothing more\n",
        lambda text: text.replace("\n", "  \n").replace("address:", "address :"),
        lambda text: text.replace("address: ", "address:\t"),
        lambda text: text.replace("Yes", "' on '").replace('"2222"', "' 2222 '"),
        lambda text: text.replace("[control-plane, ETCD, etcd]", "Control_Plane, etcd"),
        lambda text: text.rstrip("\n"),
    ],
)
def test_other_ways_to_type_it_mean_the_same(load, spoil):
    assert load(spoil(FILE)).model_dump() == load(FILE).model_dump()


def test_paths_start_at_home_or_beside_the_file(load, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    config = load("ssh_key_path: ~/my key\naddons_include: [~/a.yml, b.yml]")
    assert config.ssh_key_path == Path("/home/me/my key")
    assert config.addons_include == ("/home/me/a.yml", "/site/b.yml")


@pytest.mark.parametrize("command", [["validate"], ["config", "migrate"]])
@pytest.mark.parametrize("place", ["cluster_name: %s", "services: {etcd: {extra_args: {a: %s}}}"])
def test_a_value_cannot_drive_the_terminal(tmp_path, command, place):
    text = place % '"[/bold] \\e]0;title\\a \\r \\x9b2J \\u202e"'
    (path := tmp_path / "c.yml").write_text(f"{text}\n{ONE_NODE}")
    file = [str(path)] if "migrate" in command else [f"--config={path}"]
    result = CliRunner().invoke(app, [*command, *file], color=True)
    assert result.exit_code == (2 if "cluster_name" in place else 0)
    assert result.output.replace("\n", "").isprintable()
    assert "[/bold]" in result.output or (command, result.exit_code) == (["validate"], 0)
