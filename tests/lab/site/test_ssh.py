"""A colleague who has the state, an SSH config of their own, and hosts with a strict sshd."""

import json
import shutil

import yaml

from tests.lab.harness import LBFORGE, eventually, run
from tests.lab.sshd import HARDENED, NOISY, bastion_as_gate, move_home, sshd_with


def test_the_ssh_config_alone_leads_to_the_same_cluster(lab, tmp_path, monkeypatch):
    eventually(lab.healthy)
    (move_home(monkeypatch, tmp_path) / "config").write_text(
        f"Host 198.18.0.*\n ProxyJump gate\n IdentityFile {lab.info['ssh_key_path']}\n"
        + bastion_as_gate(lab)
    )
    document = yaml.safe_load(lab.config.read_text())
    del document["bastion_host"], document["ssh_key_path"]
    for node in document["nodes"]:
        del node["user"]
    copy = lab.directory / "colleague.yml"
    copy.write_text(yaml.safe_dump(document))
    shutil.copy(lab.state, copy.with_suffix(".lbstate"))

    def lbforge(*arguments):
        options = ("--strict-host-keys", "--output=json", f"--config={copy}")
        return json.loads(run([*LBFORGE, *arguments, *options]).stdout)

    with sshd_with(lab, "cp1", HARDENED, NOISY), sshd_with(lab, "w1", "MaxSessions 2"):
        assert lbforge("plan", "--check")["changes"] == []
        assert lbforge("status")["healthy"]
