import re

import pytest
import yaml

from lbforge.config.schema import json_schema
from tests.unit.config.conftest import ONE_NODE
from tests.unit.config.rke_keys import ALL_KEYS
from tests.unit.config.test_saved_files import FILE

jsonschema = pytest.importorskip("jsonschema")


@pytest.fixture(scope="module")
def complaints():
    jsonschema.Draft202012Validator.check_schema(schema := json_schema())
    validator = jsonschema.Draft202012Validator(schema)

    def about(text):
        data = yaml.safe_load(text if "nodes:" in text else f"{text}\n{ONE_NODE}")
        return [error.json_path for error in validator.iter_errors(data)]

    return about


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(FILE, id="as people save it"),
        pytest.param(yaml.safe_dump(ALL_KEYS), id="rke config"),
        "nodes: [{address: a, user: 1000, role: 'etcd, Control-Plane', port: '22'}]",
        "ssh_agent_auth: 'Yes'\nservices:\nnetwork: {plugin: None, mtu: 0}\ncluster_name: 7",
        "bastion_host: {address: b, user: u, ssh_key: {from_env: HOME}}",
        "authorization: {mode: rbac}\nauthentication: {strategy: x509, sans: a.example.com}",
        "services: {etcd: {extra_args_array: {a: 1, b: [1, x]}, extra_env: A=b}}",
        "upgrade_strategy: {max_unavailable_worker: 2, drain: no}",
        "authentication: {strategy: x509|webhook, webhook: {config_file: 'clusters: [a]'}}",
    ],
)
def test_what_the_loader_takes_is_valid(load, complaints, text):
    load(text)
    assert complaints(text) == []


def test_the_example_is_valid_with_its_commented_settings(pytestconfig, complaints):
    text = (pytestconfig.rootpath / "cluster.example.yml").read_text()
    assert complaints(re.sub(r"(?m)^( *)# (?=[a-z_]+:| )", r"\1", text)) == []


@pytest.mark.parametrize(
    "text",
    [
        "nodes: [{address: a, usr: u, role: worker}]",
        "nodes: [{address: a, user: u, role: wroker}]",
        "nodes: [{address: a, user: u, role: worker, port: ssh}]",
        "network: {plugin: canal}",
        "ssh_agent_auth: maybe",
        "cluster_name: {from_env: NAME}",
        "bastion_host: {address: b, user: u, ssh_key: {env: KEY}}",
    ],
)
def test_mistakes_are_marked(errors, complaints, text):
    assert errors(text)
    assert complaints(text)
