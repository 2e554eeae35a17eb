"""The main job and the example pipeline: installed by pip, run by a user with no rights here."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
import yaml

from lbforge.cache import cache_dir
from lbforge.parallel import run_each
from tests.lab.bundles import leaks, members, secrets_of
from tests.lab.harness import is_ready, replaced, run, started_lab
from tests.lab.installs import APART, CHECKOUT, PIP, repository_in, wheel_of

pytestmark = pytest.mark.long
NOBODY = "65534"


class User:
    """Has an install of its own, a copy of the image cache, and no Docker."""

    def __init__(self, home, lab):
        self.home, self.lab = home, lab
        self.key = Path(lab.info["ssh_key_path"]).read_text()
        shutil.copytree(cache_dir() / "images", home / ".cache" / "lbforge" / "images")
        shutil.copy(CHECKOUT / "examples" / "pipeline" / "cluster.sh", home)
        (home / "key").write_text(self.key)
        (home / "key").chmod(0o600)
        self.file = yaml.safe_load(lab.config.read_text())
        for holder in (self.file, self.file["bastion_host"]):
            holder["ssh_key_path"] = str(home / "key")
        self.worker = self.file["nodes"].pop()
        self.enter("site")
        run(["chown", "-R", NOBODY, home])

    def enter(self, name):
        self.directory = self.home / name
        self.directory.mkdir()
        os.chown(self.directory, int(NOBODY), -1)

    def run(self, *command, install="wheel", status=0, **variables):
        (self.directory / "cluster.yml").write_text(yaml.safe_dump(self.file))
        environment = {
            "HOME": str(self.home),
            "PATH": f"{self.home.parent / install}/bin:/usr/bin:/bin",
            "DOCKER_HOST": f"unix://{self.home}/no-docker.sock",
            **variables,
        }
        drop = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        return run([*drop, *command], status=status, cwd=self.directory, env=environment)

    def json(self, *words, **options):
        return json.loads(self.run("lbforge", *words, "--output=json", **options).stdout)

    def job(self, name, status=0):
        """As on a new runner."""
        self.enter(f"job-{len(list(self.home.iterdir()))}")
        return self.run("sh", self.home / "cluster.sh", name, status=status, SSH_KEY=self.key)

    def ready_nodes(self):
        kubeconfig = self.directory / "kube_config_cluster.yml"
        nodes = self.lab.get("nodes", f"--kubeconfig={kubeconfig}")["items"]
        return {node["metadata"]["name"] for node in nodes if is_ready(node)}


@pytest.fixture
def user(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("installed")
    sources = {
        "wheel": wheel_of(CHECKOUT, scratch),
        "git": f"git+file://{repository_in(scratch / 'repository')}",
    }
    # pytest's own directory and Python may be root's alone.
    with tempfile.TemporaryDirectory() as name:
        public = Path(name)
        public.chmod(0o755)

        def install(kind):
            run(["/usr/bin/python3", "-m", "venv", "--without-pip", public / kind])
            pip = [*PIP, f"--python={public / kind}/bin/python"]
            run([*pip, "install", sources[kind]], env=APART)

        run_each(install, sources)
        (public / "home").mkdir()
        with started_lab(scratch / "lab", "--control-planes=1", "--workers=1") as lab:
            yield User(public / "home", lab)


def the_install_from_git_creates_a_cluster(user):
    assert user.json("up", install="git")["changed"]
    assert user.ready_nodes() == {"cp1"}


def update_only_adds_a_worker_and_leaves_the_control_plane(user):
    before = user.lab.containers("cp1")
    user.file["nodes"].append(user.worker)
    user.file["services"]["scheduler"] = {"extra_args": {"v": "1"}}
    assert user.json("up", "--update-only")["left_undone"] == [
        "cp1: replace kube-scheduler",
        "apply Deployment kube-system/coredns",  # A second node allows for a second replica.
    ]
    assert user.ready_nodes() == {"cp1", "w1"}
    assert user.lab.containers("cp1") == before


def the_example_pipeline_needs_only_the_file_and_a_key(user):
    pins = json.loads((user.directory / "cluster.lbstate").read_text())["host_keys"]
    (user.home / "key").unlink()
    try:
        untrusting = user.job("review", status=None)
        assert untrusting.returncode
        assert "is not known" in untrusting.stderr
        for target in (user.file["bastion_host"], *user.file["nodes"]):
            (target["host_key"],) = (key for name, key in pins.items() if target["address"] in name)
        before = user.lab.all_containers()
        assert "cp1: replace kube-scheduler" in user.job("review").stdout
        user.job("drift", status=4)
        user.job("upgrade")
        assert replaced(before, user.lab.all_containers()) == {("cp1", "kube-scheduler")}
        assert "The cluster is healthy" in user.job("drift").stdout
    finally:
        (user.home / "key").write_text(user.key)
        os.chown(user.home / "key", int(NOBODY), -1)


def a_bundle_has_what_is_left_with_the_api_and_a_host_down(user):
    user.lab.sh("cp1", "docker kill kube-apiserver")
    user.lab.lab("stop", "w1")
    made = user.json("support-bundle", "--recover-state")
    assert {"hosts/w1", "kubernetes"} <= {gap["part"] for gap in made["missing"]}
    found = members(user.directory / made["file"])
    assert found["hosts/cp1/kube-apiserver.log"]
    assert not json.loads(found["status.json"])["healthy"]
    secrets = secrets_of(user.directory / "cluster.lbstate", user.directory / "cluster.yml")
    assert leaks("\n".join(found.values()), secrets) == set()


def the_wheel_removes_it_and_creates_another(user):
    user.file["nodes"].remove(user.worker)
    assert user.json("remove", "--force")["removed"] == ["cp1"]
    assert user.json("up")["changed"]
    assert user.ready_nodes() == {"cp1"}


def test_a_clusters_life_in_the_hands_of_that_user(user):
    the_install_from_git_creates_a_cluster(user)
    update_only_adds_a_worker_and_leaves_the_control_plane(user)
    the_example_pipeline_needs_only_the_file_and_a_key(user)
    a_bundle_has_what_is_left_with_the_api_and_a_host_down(user)
    the_wheel_removes_it_and_creates_another(user)
