from lbforge.agent.network.leases import BEFORE_REBOOT, HOLD_SECONDS, HeldAddresses
from lbforge.services.process import script_file


def test_addresses_from_before_a_reboot_are_freed_once_the_api_has_answered_for_long(tmp_path):
    assert f"echo {BEFORE_REBOOT} >" in script_file("on-host.sh").content
    (tmp_path / "10.42.1.2").write_text(f"{BEFORE_REBOOT}\n")
    (tmp_path / "10.42.1.3").write_text("0a1b\r\neth0")
    (tmp_path / "lock").touch()
    now, answers = 0, False
    held = HeldAddresses(lambda: answers, tmp_path, lambda: now)

    def leases():
        assert held.reconcile().ok
        return sorted(path.name for path in tmp_path.glob("10.*"))

    now = 10 * HOLD_SECONDS
    assert leases() == ["10.42.1.2", "10.42.1.3"]
    now, answers = now + HOLD_SECONDS - 1, True
    assert leases() == ["10.42.1.2", "10.42.1.3"]
    now += 1
    assert leases() == ["10.42.1.3"]
