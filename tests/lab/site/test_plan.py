"""`plan` in the file's terms, with the refusals and the outage that `up` would meet."""

import os
import subprocess

from tests.lab.harness import LBFORGE, eventually, is_ready
from tests.lab.workloads import pod


def on_a_terminal(lab, answer, *arguments):
    keyboard, terminal = os.openpty()
    with os.fdopen(keyboard, "w") as keys, os.fdopen(terminal) as stdin:
        print(answer, file=keys, flush=True)
        command = [*LBFORGE, *arguments, f"--config={lab.config}"]
        return subprocess.run(command, stdin=stdin, capture_output=True, text=True, timeout=300)


def test_a_new_pool_is_shown_in_the_files_terms(lab):
    address = lab.info["free_addresses"][-1]
    with lab.config_restored():
        lab.set("load_balancer.pools", [{"name": "web", "addresses": [address]}])
        shown = lab.lbforge("plan").stdout
        assert "agent.json" in lab.lbforge("plan", "--verbose").stdout
    assert f"load_balancer.pools: add pool web ({address})" in shown
    assert "lbforge-agent on " in shown
    assert "Outage:   none" in shown
    assert not any(raw in shown for raw in ("agent.json", "(hidden)", '"'))


def test_an_outage_is_shown_and_asked_about_before_anything_changes(lab):
    before = lab.all_containers()
    with lab.config_restored():
        lab.set("services.kube-api.extra_args.max-requests-inflight", 800)
        shown = lab.lbforge("plan").stdout
        declined = [on_a_terminal(lab, "n", command) for command in ("up", "upgrade")]
    assert "services.kube-api.extra_args: max-requests-inflight (unset) -> 800" in shown
    assert "Outage:   the API will have an outage" in shown
    for command in (["restart", "--service=etcd"], ["cert", "rotate"], ["etcd", "defrag"]):
        declined.append(on_a_terminal(lab, "n", *command))
    for done in declined:
        assert done.returncode == 3, done.stderr
        assert "the API " in done.stderr.partition("Go on despite the outage? [y/N]")[0]
        assert "nothing was changed" in done.stderr
    assert lab.all_containers() == before


def test_plan_refuses_the_drain_that_upgrade_would(lab):
    lab.apply(pod(lab, "scratch", node="w1", volumes=[{"name": "scratch", "emptyDir": {}}]))
    try:
        eventually(lambda: is_ready(lab.get("pod", "scratch")))
        with lab.config_restored():
            lab.set("services.kubelet.extra_args.v", 1)
            planned = lab.json("plan", "--upgrade", "--check", "--drain", status=3)["error"]
            assert lab.json("upgrade", "--drain", status=3)["error"] == planned
        assert "scratch" in str(planned["details"])
    finally:
        lab.kubectl("delete", "pod", "scratch", "--now")
