"""Taking the cluster off the virtual machine, and then the machine itself."""

import pytest

from lbforge.lab.process import Process
from tests.lab.balancing.clients import name_server, outside, resolve_api_service, set_entries
from tests.vm.machine import assert_removed_without_trace

pytestmark = pytest.mark.vm


def remove_leaves_the_machine_clean(lab):
    # So that there are IPVS entries to clear.
    address = lab.info["free_addresses"][0]
    lab.apply(name_server("names", type="ClusterIP"))
    set_entries(lab, {address: "kube-system/names:NAT"})
    outside(lab, resolve_api_service, address)
    assert_removed_without_trace(lab)


def wipe_gives_an_empty_disk_and_new_host_keys(lab):
    key = "cat /etc/ssh/ssh_host_ed25519_key.pub"
    before = lab.sh("w1", f"touch /srv/file; sync; {key}")
    lab.lab("wipe", "w1")
    assert lab.sh("w1", key) != before
    assert lab.sh("w1", "ls /srv; docker images --quiet") == ""


def down_ends_qemu_even_without_its_record(lab):
    qemu = Process.of(lab.pid("w1"))
    assert qemu
    (lab.directory / ".lbforge-lab/w1/init.pid").unlink()
    lab.lab("down")
    assert Process.of(qemu.pid) != qemu


@pytest.mark.spends_lab
def test_the_machine_is_cleared_wiped_and_ended(lab):
    remove_leaves_the_machine_clean(lab)
    wipe_gives_an_empty_disk_and_new_host_keys(lab)
    down_ends_qemu_even_without_its_record(lab)
