import pytest
from paramiko import HostKeys

from lbforge.config.model import SshTarget
from lbforge.hosts.errors import HostKeyError
from lbforge.hosts.hostkeys import HostKeyPolicy, fingerprint
from tests.unit.hosts.keys import line, new_host_key

KEY, OTHER = new_host_key(), new_host_key()
ADDRESS = "w1.example.com"


def check(shown, pins=None, accept=(), strict=False, **target):
    policy = HostKeyPolicy(pins or {}, accept=accept, strict=strict)
    policy.check("w1", SshTarget(address=ADDRESS, user="ops", **target), shown)
    return policy.pins


def test_a_key_is_pinned_on_first_use_by_address_and_port():
    assert check(KEY) == {ADDRESS: line(KEY)}
    assert check(KEY, port=2222) == {f"[{ADDRESS}]:2222": line(KEY)}


def test_strict_forbids_first_use_but_trusts_a_pin():
    with pytest.raises(HostKeyError, match="is not known"):
        check(KEY, strict=True)
    assert check(KEY, {ADDRESS: line(KEY)}, strict=True) == {ADDRESS: line(KEY)}


@pytest.mark.parametrize("accept", [(), ("w2",)])
def test_a_changed_key_stops_the_run(accept):
    with pytest.raises(HostKeyError, match="--accept-host-key w1") as refusal:
        check(OTHER, {ADDRESS: line(KEY)}, accept)
    assert refusal.value.exit_code == 3
    assert KEY.fingerprint in str(refusal.value)
    assert OTHER.fingerprint == fingerprint(line(OTHER))


@pytest.mark.parametrize("name", ["w1", "W1.example.com"])
def test_an_accepted_key_replaces_the_pin(name):
    assert check(OTHER, {ADDRESS: line(KEY)}, [name]) == {ADDRESS: line(OTHER)}


def test_the_cluster_file_outranks_known_hosts_the_pin_and_the_flag(dot_ssh):
    (dot_ssh / "known_hosts").write_text(f"{ADDRESS} {line(OTHER)}\n")
    assert check(KEY, {ADDRESS: line(OTHER)}, host_key=line(KEY)) == {ADDRESS: line(KEY)}
    with pytest.raises(HostKeyError, match="correct host_key"):
        check(OTHER, {ADDRESS: line(OTHER)}, ["w1"], host_key=line(KEY))


@pytest.mark.parametrize(
    ("hosts", "port"),
    [
        (ADDRESS, 22),
        ("other,W1.Example.com", 22),
        ("*.example.com,!w2.example.com", 22),
        (f"[{ADDRESS}]:2222", 2222),
        ("[w?.example.com]:2222", 2222),
        pytest.param(HostKeys.hash_host(ADDRESS), 22, id="hashed"),
    ],
)
def test_known_hosts_decides_whatever_else_it_holds(dot_ssh, hosts, port):
    noise = (
        f"# a b c\n\nbroken\n{ADDRESS} ssh-rsa !!\n@cert-authority * {line(OTHER)}\n|1|x a AAAA\n"
    )
    second = f"{hosts} {line(new_host_key())}\n"
    (dot_ssh / "known_hosts").write_text(f"{noise}{hosts} {line(KEY)} comment\n{second}")
    assert line(KEY) in check(KEY, strict=True, port=port).values()
    with pytest.raises(HostKeyError, match="correct known_hosts"):
        check(OTHER, accept=["w1"], port=port)


@pytest.mark.parametrize("hosts", ["w2.example.com", f"*,!{ADDRESS}", f"[{ADDRESS}]:2222"])
def test_another_hosts_entry_does_not_count(dot_ssh, hosts):
    (dot_ssh / "known_hosts").write_text(f"{hosts} {line(KEY)}\n")
    with pytest.raises(HostKeyError, match="is not known"):
        check(KEY, strict=True)


def test_a_revoked_key_is_never_trusted(dot_ssh):
    (dot_ssh / "known_hosts").write_text(f"@revoked * {line(KEY)}\n")
    with pytest.raises(HostKeyError, match="revoked"):
        check(KEY, accept=["w1"], host_key=line(KEY))
