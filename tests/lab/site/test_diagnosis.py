"""`logs`, `support-bundle`, `--debug` and `version`, and the wheel that brings them."""

import base64
import json
import shlex
import signal
import subprocess
import sys
import zipfile
from contextlib import contextmanager

import yaml

from tests.lab.bundles import leaks, members, secrets_of
from tests.lab.harness import LBFORGE, eventually, run
from tests.lab.installs import APART, CHECKOUT, PIP, wheel_of

IN_ENVIRONMENT, IN_ADDON = "correct-horse-battery", "staple-of-an-add-on"
IN_FLAG, IN_ANNOTATION, IN_EVENT = "/in-a-plain-flag", "in-an-annotation", "said-by-an-app"


@contextmanager
def before_up(lab):
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "diagnosis", "namespace": "default"},
        "stringData": {"password": IN_ADDON},
    }
    with lab.edited() as file:
        scheduler = file["services"].setdefault("scheduler", {})
        scheduler.setdefault("extra_env", []).append(f"SITE_WORD={IN_ENVIRONMENT}")
        file["addons"] = f"{file.get('addons', '')}\n---\n{yaml.safe_dump(secret)}"
    yield


def write_to_log(lab, text):
    pid = "$(docker inspect --format '{{.State.Pid}}' kube-scheduler)"
    lab.sh("cp1", f"cat > /proc/{pid}/fd/1", input=f"{text}\n")


def test_a_followed_log_brings_new_lines_as_text_until_ctrl_c(lab):
    with lab.background("logs", "cp1", "scheduler", "-f", "--tail=1", "-t") as following:
        following.wait_for("Z ", 60)
        write_to_log(lab, "[bold]loud[/bold] \x1b[2J " + "long" * 10_000 + " end")
        following.wait_for(" end\n", 60)
        assert following.finish(signal.SIGINT) == 0
    assert "Z [bold]loud[/bold]  [2J longlong" in following.output
    assert "interrupted" not in following.output

    recent = lab.json("logs", "cp1", "kube-scheduler", "--since=10m")["lines"]
    assert any(line.endswith("long" * 10_000 + " end") for line in recent)
    assert lab.lbforge("logs", "cp1", "scheduler", "--since=2200-01-01T00:00Z").stdout == ""


def test_a_closed_pipe_ends_a_log_quietly(lab):
    command = [*LBFORGE, "logs", "w1", "kubelet", "-f", f"--config={lab.config}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait(60)) == (b"", 0)


def test_a_service_that_the_host_lacks_is_bad_input(lab):
    assert "kubelet" in lab.lbforge("logs", "w1", "etcd", status=2).stderr


def test_neither_the_bundle_nor_its_debug_log_holds_a_secret(lab, tmp_path):
    secrets = secrets_of(lab.state, lab.config) | {IN_ENVIRONMENT, IN_ADDON, IN_FLAG, IN_ANNOTATION}
    lab.kubectl("annotate", "--overwrite", "node", "w1", f"example.com/note={IN_ANNOTATION}")
    about = {"kind": "Secret", "namespace": "default", "name": "diagnosis"}
    event = {"metadata": {"name": "told"}, "involvedObject": about, "message": IN_EVENT}
    lab.apply({"apiVersion": "v1", "kind": "Event", **event})
    encoded = (base64.b64encode(f"user:{secret}".encode()).decode() for secret in secrets)
    write_to_log(lab, "\n".join([*secrets, *encoded, "all spilt"]))
    spilt = eventually(lambda: lab.sh("cp1", "docker logs kube-scheduler 2>&1 | grep -B999 spilt"))
    assert leaks(spilt, secrets) == secrets

    file = tmp_path / "bundle.tar.gz"
    with lab.config_restored():
        lab.set("services.scheduler.extra_args.unheard-of", IN_FLAG)
        debug = lab.lbforge("support-bundle", f"--file={file}", "--debug").stderr
    lab.kubectl("annotate", "node", "w1", "example.com/note-")
    found = members(file)
    assert file.stat().st_mode & 0o777 == 0o600
    assert leaks("\n".join([debug, *found.values()]), secrets | {IN_EVENT}) == set()

    assert json.loads(found["missing.json"]) == {}
    assert "all spilt" in found["hosts/cp1/kube-scheduler.log"]
    assert "SITE_WORD=(hidden)" in found["hosts/cp1/kube-scheduler.json"]
    assert "--data-dir=/var/lib/etcd" in found["hosts/cp1/etcd.json"]
    assert '"--unheard-of"' in found["plan.json"]
    assert '"told"' in found["kubernetes/events.json"]
    assert "Secret diagnosis" in found["cluster.json"]
    assert len(json.loads(found["kubernetes/nodes.json"])) == 2
    assert {"status.json", "plan.json", "hosts/w1/facts.json", "hosts/w1/kubelet.log"} < {*found}
    assert "w1: logged in as" in debug
    for request in ("w1: Docker GET /v1.", "Kubernetes GET /version: 200", "cp1: etcd POST /v3/"):
        assert request in debug


def test_git_would_stage_no_secret_of_the_folder(lab, tmp_path):
    lab.lbforge("etcd", "snapshot-save", "--name=for-git", f"--file={lab.directory}/saved.zip")
    git = ["git", f"--git-dir={tmp_path}/git", f"--work-tree={lab.directory}"]
    run([*git, "init"])
    listed = run([*git, "ls-files", "--others", "--exclude-standard"], cwd=lab.directory).stdout
    assert "cluster.yml" in listed.split()
    assert not {lab.state.name, lab.kubeconfig.name, "saved.zip"} & {*listed.split()}
    assert ".lbforge-lab" not in listed


def test_another_cluster_name_is_refused_until_the_state_is_claimed(lab, tmp_path):
    copy = tmp_path / "renamed.yml"
    copy.write_text(yaml.safe_dump(yaml.safe_load(lab.config.read_text()) | {"cluster_name": "b"}))

    def lbforge(*words, status=0):
        return run([*LBFORGE, *words, f"--config={copy}"], status=status)

    assert "the cluster 'lab'" in lbforge("plan", "--recover-state", status=3).stderr
    assert "cluster on cp1, w1" in lbforge("state", "claim").stdout
    assert lbforge("plan", "--recover-state", "--check").stdout == "No changes.\n"


def test_the_installed_wheel_finds_nothing_to_change(lab, tmp_path):
    """`upgrade` would change the images if their tags were not those of the checkout."""
    target = tmp_path / "installed"
    wheel = wheel_of(CHECKOUT, tmp_path)
    source = CHECKOUT / "src"
    files = (p for p in source.glob("lbforge/**/*") if p.is_file() and p.suffix != ".pyc")
    assert {str(p.relative_to(source)) for p in files} < {*zipfile.ZipFile(wheel).namelist()}
    run([*PIP, "install", "--no-deps", "--no-compile", f"--target={target}", wheel], env=APART)
    away = {"cwd": tmp_path, "env": APART | {"PYTHONPATH": str(target), "RKE_CONFIG": lab.config}}
    where = run([sys.executable, "-c", "import lbforge; print(lbforge.__file__)"], **away).stdout
    assert where.startswith(str(target))

    def installed(words):
        return run([target / "bin" / "lbforge", *shlex.split(words)], **away).stdout

    assert installed("plan --upgrade --check") == "No changes.\n"
    version = yaml.safe_load(lab.config.read_text())["kubernetes_version"]
    assert installed("version").startswith(f"Server Version: {version}")
