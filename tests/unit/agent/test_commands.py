import json
import subprocess
import sys

import pytest

from lbforge.agent.network.controller import NoNetwork
from lbforge.agent.settings import load_settings
from lbforge.agent_api.version import SETTINGS_VERSION
from lbforge.errors import InputError

CONFIG = {
    "node_name": "a",
    "node_ip": "192.0.2.1",
    "api_server": "127.0.0.1:6444",
    "ca_file": "ca.pem",
    "cert_file": "cert.pem",
    "key_file": "key.pem",
    "health_port": 9099,
    "version": SETTINGS_VERSION,
    "network": None,
}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "usage:"),
        (["run", "missing.json"], "missing.json: [Errno 2]"),
        (["run", "agent.json"], "cannot load the credentials ca.pem"),
        (["probe", "{"], "the probe request is invalid"),
        (["probe", '{"listen": [{"port": 1}]}'], "lacks the key 'protocol'"),
        (["probe", '{"listen": [{"port": 0, "protocol": "tcp"}]}'], "0/tcp is not"),
    ],
)
def test_bad_input_is_named(tmp_path, arguments, message):
    (tmp_path / "agent.json").write_text(json.dumps(CONFIG))
    command = [sys.executable, "-m", "lbforge.agent", *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"network": {"backend": "pigeon"}}, "'pigeon', not 'vxlan' or 'direct'"),
        ({"network": {"backend": "vxlan"}}, "'cluster_cidr' is missing"),
        ({"network": {"backend": "vxlan"}, "node_ip": "fd00::1"}, "needs an IPv4 node_ip"),
    ],
)
def test_bad_settings_are_named(tmp_path, changes, message):
    path = tmp_path / "agent.json"
    path.write_text(json.dumps(CONFIG | changes))
    with pytest.raises(InputError, match=message):
        load_settings(path)


def test_without_a_network_only_our_conflist_goes(tmp_path):
    for name in ("10-lbforge.conflist", "20-theirs.conflist"):
        (tmp_path / name).touch()
    for _ in range(2):
        assert NoNetwork(tmp_path).reconcile([]).ok
    assert [path.name for path in tmp_path.iterdir()] == ["20-theirs.conflist"]
