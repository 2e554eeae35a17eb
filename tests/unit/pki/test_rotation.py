import socket
import ssl
import threading
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise, permutations

import pytest

from lbforge.pki import rotation
from lbforge.pki.certificates import KeyPair, Subject, expiry_of, new_authority
from lbforge.pki.keyring import now
from lbforge.pki.tls import client_context, load_key_pair
from lbforge.plan.expiry import keyring_warnings
from tests.unit.plan.clusters import STATE

YEAR = timedelta(days=365)
SERVER = Subject("cp1", "api", server_names=("localhost",), client=False)


def steps(first):
    found = [STATE.keyring, first]
    while found[-1].rotation:
        found.append(rotation.advance(found[-1], YEAR))
    return found


def connects(client, server, trusting=None):
    """A real handshake, in which each side checks the other."""
    serving, tls = server.issue(SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    load_key_pair(tls, KeyPair(serving.certificate + server.bridge, serving.key))
    tls.load_verify_locations(cadata=server.ca())
    tls.verify_mode = ssl.CERT_REQUIRED
    asking = client_context((trusting or client).ca(), client.issue(Subject("w1", "node")))
    near, far = socket.socketpair()

    def serve():
        try:
            with tls.wrap_socket(far, server_side=True) as connection:
                connection.sendall(b"hello")
        except OSError:
            far.close()

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        with asking.wrap_socket(near, server_hostname="localhost") as connection:
            return connection.recv(5) == b"hello"
    except OSError:
        return False
    finally:
        thread.join()


def test_hosts_one_step_apart_accept_each_other_and_the_old_authority_ends():
    keyrings = steps(rotation.begin_authorities(STATE.keyring, YEAR, YEAR))
    for neighbours in pairwise(keyrings):
        for client, server in permutations(neighbours):
            assert connects(client, server)
    first, last = keyrings[0], keyrings[-1]
    assert not connects(first, last)
    assert connects(last, last, trusting=first)
    assert last.service_account_key != first.service_account_key


def test_api_servers_one_step_apart_read_what_the_other_writes():
    keyrings = steps(rotation.begin_encryption(STATE.keyring))
    for neighbours in pairwise(keyrings):
        for writer, reader in permutations(neighbours):
            known = {
                reader.encryption_key_name: reader.encryption_key,
                **reader.other_encryption_keys,
            }
            assert known[writer.encryption_key_name] == writer.encryption_key
    assert keyrings[-1].encryption_key != keyrings[0].encryption_key
    assert keyrings[-1].other_encryption_keys == {}


def with_authority_ending_in(left):
    authority = new_authority("old", now() - YEAR, YEAR + left)
    return replace(STATE.keyring, authorities=STATE.keyring.authorities | {"etcd": authority})


def test_no_certificate_outlasts_its_authority():
    keyring = rotation.reissued(with_authority_ending_in(timedelta(days=40)), YEAR)
    assert expiry_of(keyring.issue(SERVER, "etcd").certificate) == keyring.first_expiry()
    assert (keyring.first_expiry() - now()).days in (39, 40)


def test_an_expired_authority_is_replaced_in_one_step():
    keyring = rotation.begin_authorities(with_authority_ending_in(-timedelta(days=1)), YEAR, YEAR)
    assert connects(keyring, keyring)
    assert rotation.advance(keyring, YEAR).rotation is None


@pytest.mark.parametrize(("days", "word"), [(31, None), (29, "expire on"), (-1, "expired on")])
def test_the_warning_comes_30_days_ahead(days, word):
    keyring = rotation.reissued(STATE.keyring, YEAR, ["kubelet"])
    found = keyring_warnings(keyring, now() + YEAR - timedelta(days=days))
    assert [word in text and text.endswith("cert rotate`") for text in found] == [True] * bool(word)
    (warning,) = keyring_warnings(with_authority_ending_in(timedelta(days=29)), now())
    assert warning.endswith("--rotate-ca`")


def test_a_rescue_keeps_an_unfinished_rotation_of_the_encryption_key():
    expired = with_authority_ending_in(-timedelta(days=1))
    halfway = rotation.advance(rotation.begin_encryption(expired), YEAR)
    assert rotation.begin_authorities(halfway, YEAR, YEAR).rotation == halfway.rotation
