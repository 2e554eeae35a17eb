"""A file from RKE: its text reaches the hosts as text, and RKE's own hosts are left alone."""

from contextlib import contextmanager
from pathlib import Path

TEXT = "a b; $(touch /tmp/expanded) `id` 'c' \"d\" ${HOME} é"


@contextmanager
def before_up(lab):
    with lab.edited() as document:
        kubelet = document["services"].setdefault("kubelet", {})
        # The kubelet starts through a shell script.
        kubelet.setdefault("extra_env", []).append(f"SAYING={TEXT}")
    yield


def test_a_value_reaches_the_kubelet_as_written(lab):
    pid = "$(docker inspect --format '{{.State.Pid}}' kubelet)"
    assert f"SAYING={TEXT}" in lab.sh("w1", f"cat /proc/{pid}/environ").split("\0")


def test_up_warns_of_rkes_containers_on_a_node(lab, monkeypatch):
    image = "$(docker inspect --format '{{.Image}}' kubelet)"
    label = "io.rancher.rke.container.name=service-sidekick"
    lab.sh("w1", f"docker create --name service-sidekick --label {label} {image} true")
    try:
        before = lab.all_containers()
        with lab.config_restored():
            # It can see the container only if it logs in with the key from the environment.
            with lab.edited() as document:
                monkeypatch.setenv("DEPLOY_KEY", Path(document["ssh_key_path"]).read_text())
                node = document["nodes"][-1]
                node |= {"ssh_key": {"from_env": "DEPLOY_KEY"}, "ssh_key_path": "missing"}
            said = lab.lbforge("up", *lab.up_options).stderr
        assert "warning: w1: it runs RKE's containers" in said
        assert "`docker rm --force --volumes service-sidekick`" in said
        assert lab.all_containers() == before
    finally:
        lab.sh("w1", "docker rm service-sidekick")
