import json
import subprocess
import sys

import pytest

from lbforge.agent.network.controller import NoNetwork
from tests.unit.agent.settings import planned_settings

CONFIG = planned_settings() | {"ca_file": "ca.pem"}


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


def test_without_a_network_only_our_conflist_goes(tmp_path):
    for name in ("10-lbforge.conflist", "20-theirs.conflist"):
        (tmp_path / name).touch()
    for _ in range(2):
        assert NoNetwork(tmp_path).reconcile([]).ok
    assert [path.name for path in tmp_path.iterdir()] == ["20-theirs.conflist"]
