"""Taking the cluster off the virtual machine, and then the machine itself."""

import pytest

from lbforge.lab.process import Process
from tests.vm.machine import assert_removed_without_trace

pytestmark = pytest.mark.vm


def test_remove_leaves_the_machine_clean(lab):
    assert_removed_without_trace(lab)


def test_wipe_gives_an_empty_disk_and_new_host_keys(lab):
    key = "cat /etc/ssh/ssh_host_ed25519_key.pub"
    before = lab.sh("w1", f"touch /srv/file; sync; {key}")
    lab.lab("wipe", "w1")
    assert lab.sh("w1", key) != before
    assert lab.sh("w1", "ls /srv; docker images --quiet") == ""


def test_down_ends_qemu_even_without_its_record(lab):
    qemu = Process.of(lab.pid("w1"))
    assert qemu
    (lab.directory / ".lbforge-lab/w1/init.pid").unlink()
    lab.lab("down")
    assert Process.of(qemu.pid) != qemu
