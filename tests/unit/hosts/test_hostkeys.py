import io

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from paramiko import Ed25519Key, HostKeys

from lbforge.hosts.errors import HostKeyError
from lbforge.hosts.ssh.hostkeys import HostKeyPolicy
from lbforge.hosts.ssh.known_hosts import fingerprint
from tests.unit.hosts.keys import (
    ADDRESS,
    certificate,
    line,
    new_host_key,
    private_text,
    public_text,
    route,
)

KEY, OTHER = new_host_key(), new_host_key()


def check(shown, pins=None, accept=(), strict=False, **target):
    policy = HostKeyPolicy(pins or {}, accept=accept, strict=strict)
    policy.check(route(**target), shown)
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


@pytest.mark.parametrize(
    ("settings", "known_as"),
    [("HostName 192.0.2.1\nPort 2222", "[192.0.2.1]:2222"), ("HostKeyAlias Box\nPort 22", "box")],
)
def test_an_alias_is_looked_up_as_ssh_does_and_pinned_as_the_file_has_it(
    dot_ssh, settings, known_as
):
    (dot_ssh / "config").write_text(f'{settings}\nUserKnownHostsFile "{dot_ssh}/a b" /dev/null')
    (dot_ssh / "a b").write_text(f"{known_as} {line(KEY)}\n")
    assert check(KEY, strict=True) == {ADDRESS: line(KEY)}


def test_an_alias_that_leads_to_another_known_machine_is_refused(dot_ssh):
    (dot_ssh / "config").write_text("HostName staging")
    (dot_ssh / "known_hosts").write_text(f"staging {line(OTHER)}\n")
    with pytest.raises(HostKeyError, match="--accept-host-key w1"):
        check(OTHER, {ADDRESS: line(KEY)})
    assert check(OTHER, {ADDRESS: line(KEY)}, ["w1"]) == {ADDRESS: line(OTHER)}


def test_check_host_ip_holds_the_key_against_the_address_too(dot_ssh):
    (dot_ssh / "known_hosts").write_text(f"{ADDRESS} {line(KEY)}\n192.0.2.1 {line(OTHER)}\n")
    (dot_ssh / "config").write_text("CheckHostIP yes")
    policy = HostKeyPolicy({}, accept=(), strict=False)
    policy.check(route(), KEY, "192.0.2.2")
    with pytest.raises(HostKeyError, match="CheckHostIP"):
        policy.check(route(), KEY, "192.0.2.1")


def test_the_flag_does_not_lift_the_ssh_configs_strictness_and_the_file_does(dot_ssh):
    (dot_ssh / "config").write_text("StrictHostKeyChecking yes")
    with pytest.raises(HostKeyError, match="is not known"):
        check(OTHER, {ADDRESS: line(KEY)}, ["w1"])
    assert check(KEY, host_key=line(KEY)) == {ADDRESS: line(KEY)}


AUTHORITY = Ed25519PrivateKey.generate()


def certified(signer=AUTHORITY, **terms):
    key = Ed25519PrivateKey.generate()
    shown = Ed25519Key.from_private_key(io.StringIO(private_text(key)))
    shown.load_certificate(
        certificate(key, signer, **{"principal": ADDRESS, "kind": "HOST"} | terms)
    )
    return shown


@pytest.fixture
def known_hosts(dot_ssh):
    (dot_ssh / "known_hosts").write_text(
        f"@cert-authority *.example.com {public_text(AUTHORITY)}\n"
    )
    return dot_ssh / "known_hosts"


def test_a_host_certificate_outranks_the_pin_but_not_the_file_or_a_revocation(known_hosts):
    shown = certified()
    assert check(shown, {ADDRESS: line(KEY)}, strict=True) == {ADDRESS: line(shown)}
    with pytest.raises(HostKeyError, match="correct host_key"):
        check(shown, host_key=line(KEY))
    known_hosts.write_text(f"{known_hosts.read_text()}@revoked * {public_text(AUTHORITY)}\n")
    with pytest.raises(HostKeyError, match="revoked"):
        check(shown)


@pytest.mark.parametrize(
    ("terms", "complaint"),
    [
        ({"before": 1000}, "expired at 1970-01-01 00:16:40 UTC"),
        ({"after": 2**39}, "not valid before"),
        ({"principal": "w2.example.com"}, "is for w2.example.com, not for w1"),
        ({"kind": "USER"}, "not a host certificate"),
        ({"signer": Ed25519PrivateKey.generate()}, "is not known"),
    ],
)
def test_a_faulty_host_certificate_proves_nothing(known_hosts, terms, complaint):
    with pytest.raises(HostKeyError, match=complaint):
        check(certified(**terms), strict=True)


def test_a_host_certificate_whose_signature_is_damaged_proves_nothing(known_hosts):
    shown = certified()
    shown.public_blob.key_blob = shown.public_blob.key_blob[:-8] + bytes(8)
    with pytest.raises(HostKeyError, match="is not known"):
        check(shown, strict=True)


def test_an_entry_with_no_port_vouches_for_a_host_on_another_but_not_against_it(dot_ssh):
    (dot_ssh / "known_hosts").write_text(f"{ADDRESS} {line(KEY)}\n")
    assert check(KEY, strict=True, port=2222)
    assert check(OTHER, port=2222)
    with pytest.raises(HostKeyError, match="is not known"):
        check(OTHER, strict=True, port=2222)
