import json
import re

from typer.testing import CliRunner

from lbforge.cli.main import app


def run(*arguments):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments])
    return result.exit_code, json.loads(result.stdout)


def test_init_writes_a_valid_file_and_never_overwrites(tmp_path):
    options = ("--config", path := tmp_path / "prod.yml", "--output", "json")
    code, missing = run("validate", *options)
    assert code == 2
    assert "lbforge init" in missing["error"]["hint"]
    assert run("init", *options) == (0, {"path": str(path)})
    code, report = run("validate", *options)
    assert code == 0
    assert {node["name"].partition(".")[2] for node in report["nodes"]} == {"example.com"}
    path.write_text("mine")
    assert run("init", *options)[0] == 2
    assert path.read_text() == "mine"


def test_the_examples_commented_settings_are_valid(pytestconfig, load):
    text = (pytestconfig.rootpath / "cluster.example.yml").read_text()
    config = load(re.sub(r"(?m)^( *)# (?=[a-z_]+:| )", r"\1", text))
    assert config.nodes[-1].name == "worker2"
    assert config.services.kube_api.extra_args == {"event-ttl": "2h"}


def test_validate_reads_local_add_ons(tmp_path):
    run("init", "--config", path := tmp_path / "c.yml", "-o", "json")
    path.write_text(path.read_text() + "addons_include: [gone.yml]\n")
    code, report = run("validate", "--config", path, "-o", "json")
    assert code == 2
    assert "gone.yml" in report["error"]["details"][0]


def test_the_schema_uses_the_files_spelling():
    _, schema = run("config", "schema")
    assert schema["required"] == ["nodes"]
    assert "kube-api" in schema["$defs"]["Services"]["properties"]
