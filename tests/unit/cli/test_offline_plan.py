import json
import os
import re
import socket
from pathlib import Path

import pytest

from lbforge.state.store import save_state
from tests.unit.plan.clusters import CONTROL, STATE, config_text

GOLDEN = Path(__file__).with_name("offline-plan.txt")


@pytest.fixture
def plan(lbforge, monkeypatch):
    def no_network(*_, **__):
        pytest.fail("an offline plan used the network")

    monkeypatch.setattr(socket, "getaddrinfo", no_network)
    monkeypatch.setattr(socket.socket, "connect", no_network)

    def run(hosts=None, output="json", **settings):
        Path("cluster.yml").write_text(config_text(hosts, **settings))
        result = lbforge("plan", "--offline", "--output", output)
        assert result.exit_code == 0, result.stderr
        return result

    return run


def test_the_plan_is_that_of_the_golden_file(plan):
    """A changed line restarts that process in every cluster. UPDATE_GOLDEN=1 accepts it."""
    hosts = {"cp1": CONTROL, "w1": {"address": "w1.example.com", "role": ["worker"]}}
    lines = []
    for host in json.loads(plan(hosts, kubernetes_version="v1.34.3").stdout)["hosts"]:
        lines.append(f"{host['name']} {host['address']} {','.join(host['roles'])}")
        for process in host["processes"]:
            lines.append(f"  {process['name']} {process['image']}")
            lines += [f"    {word}" for word in process["command"]]
            lines += [f"    file {name}" for name in process["files"]]
    # An image's tag ends in a digest of its recipe, which has tests of its own.
    text = re.sub(r"-[0-9a-f]{8}$", "", "\n".join(lines), flags=re.MULTILINE) + "\n"
    if os.environ.get("UPDATE_GOLDEN"):
        GOLDEN.write_text(text)
    assert text == GOLDEN.read_text()
    assert [path.name for path in Path().iterdir()] == ["cluster.yml"]


@pytest.mark.parametrize("output", ["json", "text"])
def test_it_follows_the_pinned_version_and_shows_no_secret(plan, output):
    save_state(Path("cluster.lbstate"), STATE)
    service = {"extra_args": {"oidc-client-secret": "hunter2"}, "extra_env": ["TOKEN=hunter2"]}
    result = plan(output=output, services={"kube-api": service})
    assert "lbforge/kubernetes:v1.33.4-" in result.stdout
    for secret in ("hunter2", "PRIVATE KEY", STATE.keyring.encryption_key, STATE.keyring.seed):
        assert secret not in result.stdout + result.stderr


@pytest.mark.parametrize(("version", "untested"), [("v1.34.3", False), ("v1.37.4", True)])
def test_an_untested_combination_gets_a_notice(plan, version, untested):
    source = "upstream" if untested else "conda-forge"
    result = plan(kubernetes_version=version, images={"source": source})
    assert ("untested" in result.stderr) is untested
