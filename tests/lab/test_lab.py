"""The lab itself, driven through the command line."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import paramiko
import pytest

from lbforge.config.loader import load_config
from lbforge.images import store
from lbforge.images.catalog import image_set
from lbforge.lab.cgroups import Cgroup, name_for
from lbforge.lab.process import Process
from lbforge.lab.software.builder import BASE_IMAGE, lab_builder, sweep_builder
from lbforge.lab.system import architecture, eventually
from lbforge.plan.versions import choose_versions
from tests.lab.harness import started_lab

ONE_HOST = ("--control-planes=1", "--workers=0", "--no-images")
TWO_HOSTS = ("--control-planes=1", "--workers=1", "--no-images")
HOST_KEY = "cat /etc/ssh/ssh_host_ed25519_key.pub"


class Driver:
    def __init__(self, directory):
        self.directory = directory

    def command(self, verb, *arguments):
        return [sys.executable, "-m", "lbforge", "lab", verb, f"--dir={self.directory}", *arguments]

    def attempt(self, verb, *arguments, **options):
        command = self.command(verb, *arguments)
        return subprocess.run(command, capture_output=True, text=True, timeout=900, **options)

    def run(self, verb, *arguments, **options):
        done = self.attempt(verb, *arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def sh(self, host, script):
        return self.run("exec", "--host", host, "--", "sh", "-ec", script).strip()

    def succeeds(self, host, script):
        return self.attempt("exec", "--host", host, "--", "sh", "-ec", script).returncode == 0

    def info(self):
        return json.loads(self.run("info", "--output=json"))

    def host(self, name):
        return next(host for host in self.info()["hosts"] if host["name"] == name)

    def reaches(self, source, target):
        return self.succeeds(source, f"nc -z -w 2 {target} 22")

    @contextmanager
    def ssh(self, name):
        """As a user would: from outside the lab, through the bastion."""
        info = self.info()
        login = {"username": info["user"], "key_filename": info["ssh_key_path"], "timeout": 30}
        login |= {"allow_agent": False, "look_for_keys": False}
        with paramiko.SSHClient() as bastion, paramiko.SSHClient() as client:
            for each in (bastion, client):
                each.set_missing_host_key_policy(paramiko.AutoAddPolicy())
            bastion.connect(info["bastion"]["address"], info["bastion"]["port"], **login)
            target = (self.host(name)["address"], 22)
            tunnel = bastion.get_transport().open_channel("direct-tcpip", target, ("127.0.0.1", 0))
            client.connect(name, sock=tunnel, **login)
            yield lambda script: client.exec_command(script, timeout=60)[1].read().decode().strip()

    def cgroup(self):
        return Cgroup.find(name_for(self.directory))

    def processes(self):
        lists = [file for top in self.cgroup().directories for file in top.rglob("cgroup.procs")]
        return {Process.of(int(pid)) for file in lists for pid in file.read_text().split()} - {None}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    # Too long for a socket address, and full of what mount options and PATH treat specially.
    directory = tmp_path_factory.mktemp("lab") / f"it's a,b:c {'long' * 30}"
    with started_lab(directory, *TWO_HOSTS) as lab:
        yield lab


@pytest.fixture
def pair(lab):
    return Driver(lab.directory)


@pytest.fixture
def spare(tmp_path):
    driver = Driver(tmp_path / "lab")
    yield driver
    driver.run("down")


def alive(processes):
    return {process for process in processes if Process.of(process.pid) == process}


def test_the_login_user_has_docker_and_nothing_more(pair):
    with pair.ssh("w1") as run:
        assert run("hostname") == "w1"
        assert run("id -Gn").split() == ["lab", "docker"]
        assert run("docker info --format '{{.Name}} {{.Driver}}'") == "w1 overlay2"
        assert run("command -v sudo; command -v python3; echo none") == "none"


def test_hosts_differ_and_have_no_uplink(pair):
    for fact in ("cat /etc/machine-id", "cat /proc/sys/kernel/random/boot_id", HOST_KEY):
        assert pair.sh("cp1", fact) != pair.sh("w1", fact)
    assert pair.sh("w1", "ip route show default").split()[2] == pair.info()["workstation_address"]
    routes = json.loads(pair.run("exec", "--", "ip", "-json", "route"))
    assert [route["dst"] for route in routes] == ["198.18.0.0/24"]


def test_kubelets_sysctls_do_not_reach_the_real_machine(pair):
    real = Path("/proc/sys/kernel/panic")
    assert pair.sh("w1", f"stat --file-system --format=%T {real}") == "tmpfs"
    before = real.read_text()
    assert pair.sh("w1", f"echo 1234 > {real}; cat {real}") == "1234"
    assert real.read_text() == before


def test_exec_passes_input_output_and_exit_code(pair):
    done = pair.attempt("exec", "--host=cp1", "--", "sh", "-c", "id -u; rev; exit 7", input="ab\n")
    assert (done.returncode, done.stdout) == (7, "0\nba\n")


def test_the_workstation_keeps_the_callers_context_and_has_kubectl(pair, tmp_path):
    script = 'pwd; echo "$KEPT"; echo "$KUBECONFIG"; kubectl version --client'
    environment = {**os.environ, "KEPT": "kept"}
    lines = pair.run("exec", "--", "sh", "-ec", script, cwd=tmp_path, env=environment).splitlines()
    assert lines[:3] == [str(tmp_path), "kept", str(pair.directory / "kube_config_cluster.yml")]
    version = lines[3].removeprefix("Client Version: ").partition("-")[0]
    assert f"kubernetes_version: {version}\n" in (pair.directory / "cluster.yml").read_text()


def test_the_bastion_has_the_same_address_on_the_workstation(pair):
    bastion = pair.info()["bastion"]
    target = (bastion["address"], bastion["port"])
    script = f"import socket; print(socket.create_connection({target}, 30).recv(8).decode())"
    assert pair.run("exec", "--", sys.executable, "-c", script) == "SSH-2.0-\n"


def test_docker_and_containerd_pull_a_working_busybox(pair):
    image = pair.info()["workload_image"]
    fetch = "echo hi > /tmp/index.html; httpd -h /tmp; wget -qO- http://web/"
    assert pair.sh("w1", f"docker run --rm --hostname web {image} sh -c '{fetch}'") == "hi"
    ctr = "ctr --address /run/docker/containerd/containerd.sock"
    assert image in pair.sh("w1", f"{ctr} images pull {image} >&2; {ctr} images list -q")


def test_cut_isolates_a_running_host_until_healed_even_across_a_reboot(pair):
    assert pair.reaches("cp1", "w1")
    pair.run("cut", "w1")
    assert not pair.reaches("cp1", "w1")
    assert not pair.reaches("w1", "cp1")
    pair.run("stop", "w1")
    pair.run("start", "w1")
    assert not pair.succeeds("w1", "nc -z -w 2 workstation 5000")
    assert (pair.host("w1")["running"], pair.host("w1")["cut"]) == (True, True)
    pair.run("heal", "w1")
    assert eventually(lambda: pair.reaches("cp1", "w1"), 30)


def test_a_power_cut_keeps_the_disk_and_loses_run(pair):
    kept = "/etc/a /opt/a /usr/local/a /var/lib/a /var/log/a"
    image = pair.info()["workload_image"]
    pair.sh("w1", f"touch {kept} /run/a")
    pair.sh("w1", f"docker run -d --restart always --name up {image} sleep 9d")
    key = pair.sh("w1", HOST_KEY)
    pair.run("stop", "w1")
    assert not pair.host("w1")["running"]
    assert not pair.reaches("cp1", "w1")
    assert "w1 is powered off" in pair.attempt("exec", "--host=w1", "--", "true").stderr
    pair.run("start", "w1")
    assert pair.succeeds("w1", f"ls {kept}; test ! -e /run/a")
    assert pair.sh("w1", HOST_KEY) == key
    assert eventually(lambda: pair.succeeds("w1", "docker exec up true"), 60)
    assert eventually(lambda: pair.reaches("cp1", "w1"), 30)
    pair.sh("w1", "docker rm --force up")


def test_wipe_empties_the_disk_and_changes_the_host_key(pair):
    key = pair.sh("w1", f"touch /etc/b /usr/b; docker volume create data >&2; {HOST_KEY}")
    pair.run("wipe", "w1")
    assert pair.sh("w1", HOST_KEY) != key
    assert pair.sh("w1", "test ! -e /etc/b; test ! -e /usr/b; docker volume ls -q") == ""
    with pair.ssh("w1") as run:
        assert run("hostname") == "w1"


def test_a_killed_dockerd_comes_back(pair):
    old = pair.sh("cp1", "cat /run/docker.pid")
    pair.sh("cp1", f"kill -KILL {old}")
    assert eventually(lambda: pair.succeeds("cp1", "docker info"), 60)
    assert pair.sh("cp1", "cat /run/docker.pid") != old


def test_sshd_takes_a_drop_in_on_sighup(pair):
    drop_in, reload = "/etc/ssh/sshd_config.d/test.conf", "kill -HUP $(cat /run/sshd.pid)"
    pair.sh("cp1", f"echo SetEnv DROPPED=in > {drop_in}; {reload}")

    def applied():
        with suppress(paramiko.SSHException), pair.ssh("cp1") as run:
            return run("echo $DROPPED") == "in"
        return False

    assert eventually(applied, 30)
    pair.sh("cp1", f"rm {drop_in}; {reload}")


def test_up_again_starts_only_what_is_off(pair):
    boot = pair.sh("cp1", "cat /proc/sys/kernel/random/boot_id")
    pair.run("stop", "w1")
    pair.run("up", *TWO_HOSTS)
    assert pair.host("w1")["running"]
    assert pair.sh("cp1", "cat /proc/sys/kernel/random/boot_id") == boot
    assert pair.attempt("up", *ONE_HOST).returncode == 3


def test_bad_input_changes_nothing(pair, spare):
    unknown = pair.attempt("stop", "cp1", "w9", "--output=json")
    assert unknown.returncode == 2
    assert "cp1, w1" in json.loads(unknown.stdout)["error"]["message"]
    assert pair.host("cp1")["running"]
    assert spare.attempt("info").returncode == 2
    assert spare.attempt("up", "--kubernetes-version=banana").returncode == 2
    assert not spare.directory.exists()


def test_someone_elses_cluster_file_is_neither_replaced_nor_deleted(spare):
    spare.directory.mkdir()
    (spare.directory / "cluster.yml").write_text("mine")
    assert spare.attempt("up", *ONE_HOST).returncode == 3
    spare.run("down")
    assert (spare.directory / "cluster.yml").read_text() == "mine"


def test_down_leaves_nothing_and_spares_the_other_lab(pair, spare):
    info = json.loads(spare.run("up", *ONE_HOST, "--output=json"))
    (spare.directory / "notes.txt").write_text("mine")
    spare.sh("cp1", f"docker pause $(docker run -d {info['workload_image']} sleep 9d)")
    processes = spare.processes()
    assert processes
    spare.run("down")
    assert not alive(processes)
    assert not spare.cgroup().directories
    assert str(spare.directory) not in Path("/proc/self/mountinfo").read_text()
    assert [path.name for path in spare.directory.iterdir()] == ["notes.txt"]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", info["bastion"]["port"]), 5)
    with pair.ssh("cp1") as run:
        assert run("hostname") == "cp1"


@pytest.mark.parametrize("then", ["down", "up"])
@pytest.mark.parametrize("reached", ["lab.json", "workstation/init.pid", "cp1/init.pid"])
@pytest.mark.long
def test_a_killed_up_can_be_removed_or_finished(spare, reached, then):
    with subprocess.Popen(spare.command("up", *ONE_HOST)) as up:
        assert eventually((spare.directory / ".lbforge-lab" / reached).exists, 600)
        up.kill()
    if then == "up":
        spare.run("up", *ONE_HOST)
        with spare.ssh("cp1") as run:
            assert run("docker info --format '{{.Name}}'") == "cp1"
    spare.run("down")
    assert not spare.cgroup().directories
    assert not list(spare.directory.iterdir())


@pytest.mark.long
def test_up_revives_a_lab_whose_processes_all_died(spare):
    spare.run("up", *ONE_HOST)
    key = spare.sh("cp1", HOST_KEY)
    spare.cgroup().destroy()
    assert "is not running" in spare.attempt("start", "cp1").stderr
    spare.run("up", *ONE_HOST)
    with spare.ssh("cp1") as run:
        assert run(HOST_KEY) == key


def test_down_finds_a_lab_whose_directory_is_gone(spare, tmp_path):
    spare.run("up", *ONE_HOST)
    processes = spare.processes()
    spare.directory.rename(tmp_path / "elsewhere")
    assert json.loads(spare.run("down", "--output=json")) == {"removed": True}
    assert not alive(processes)


def test_a_new_lab_sets_an_earlier_clusters_state_aside(spare):
    spare.directory.mkdir()
    (spare.directory / "cluster.lbstate").write_text("earlier")
    spare.run("up", *ONE_HOST)
    assert not (spare.directory / "cluster.lbstate").exists()
    assert [path.read_text() for path in spare.directory.glob("cluster.lbstate.*")] == ["earlier"]


def test_up_puts_the_images_in_the_cache_and_none_on_the_hosts(spare):
    spare.run("up", "--control-planes=1", "--workers=0")
    config = load_config(spare.directory / "cluster.yml")
    versions = choose_versions(config, None, refresh=False)
    references = image_set(versions, config.images).values()
    assert references
    assert all(store.find(reference, architecture()) for reference in references)
    assert spare.sh("cp1", "docker images -q") == ""


def test_the_builders_containers_are_on_the_machines_network():
    with lab_builder() as builder:
        api = builder.api
        on_host = api.create_host_config(network_mode="host")
        command = ["readlink", "/proc/self/ns/net"]
        container = api.create_container(BASE_IMAGE, command, host_config=on_host)
        api.start(container)
        api.wait(container)
        seen = api.logs(container).decode().strip()
        api.remove_container(container)
    assert seen == str(Path("/proc/self/ns/net").readlink())


def test_the_builder_dies_with_the_process_that_started_it():
    script = (
        "from lbforge.lab.software.builder import lab_builder\n"
        "with lab_builder() as builder: print(builder.url, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as owner:
        init = Process.of(int(owner.stdout.readline().removeprefix("unix:///proc/").split("/")[0]))
        assert not sweep_builder()
        owner.kill()
    assert eventually(lambda: not alive({init}), 60)
    sweep_builder()
