"""The lab's commands, on a virtual machine."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.vm


def test_only_the_worker_has_a_kernel_of_its_own(lab):
    hosts = {host["name"]: (host["vm"], host["running"]) for host in lab.info["hosts"]}
    assert hosts == {"cp1": (False, True), "w1": (True, True)}
    assert lab.sh("w1", "cat /proc/version") != Path("/proc/version").read_text().strip()
    script = "cat /proc/1/comm; systemctl --failed --no-legend; modprobe ip_vs; ipvsadm --list"
    assert lab.sh("w1", script).startswith("systemd\nIP Virtual Server")


def test_exec_passes_arguments_input_output_and_the_exit_code(lab):
    script = 'id -u; pwd; cat; echo "$0" >&2; exit 7'
    text = "a 'b' $(c) \"d\""
    command = ("exec", "--host=w1", "--", "sh", "-c", script, text)
    done = lab.lab(*command, input="~.\n", status=7)
    assert (done.stdout, done.stderr) == ("0\n/\n~.\n", f"{text}\n")
    lab.sh("w1", "kill -s KILL $$", status=137)


def test_exec_reaches_an_unplugged_machine(lab):
    knock = f"nc -z -w 2 {lab.addresses['cp1']} 22"
    lab.lab("cut", "w1")
    try:
        assert lab.sh("w1", f"{knock} || cat /sys/class/net/eth0/carrier") == "1"
    finally:
        lab.lab("heal", "w1")
    lab.sh("w1", knock.replace("-w 2", "-w 30"))
