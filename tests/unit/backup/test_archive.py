"""The fixtures were written by the first release with archives. They must open for ever."""

import hashlib
import io
import json
import zipfile
from pathlib import Path

import pyrage
import pytest

from lbforge.backup.archive import DamagedError
from lbforge.commands.etcd.opening import Source, read_identities, unpack
from lbforge.errors import InputError, RefusedError
from tests.unit.plan.clusters import STATE

HERE = Path(__file__).parent
PLAIN = (HERE / "format-1.zip").read_bytes()
ENCRYPTED = (HERE / "format-1-encrypted.zip").read_bytes()
KEY_FILE = HERE / "format-1-identity.txt"


def opened(content, identities=()):
    return unpack(Source("old", identities=identities), io.BytesIO(content), io.BytesIO())


def rewritten(change):
    with zipfile.ZipFile(io.BytesIO(PLAIN)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members.pop("manifest.json"))
    change(members, manifest)
    with zipfile.ZipFile(target := io.BytesIO(), "w") as archive:
        for name, content in {**members, "manifest.json": json.dumps(manifest)}.items():
            archive.writestr(name, content)
    return target.getvalue()


@pytest.mark.parametrize("content", [PLAIN, ENCRYPTED], ids=["plain", "encrypted"])
def test_format_1_opens(content):
    snapshot = opened(content, read_identities(KEY_FILE))
    assert snapshot.state == STATE
    assert b"kept since format 1" in snapshot.data.getvalue()


@pytest.mark.parametrize("identities", [(), (pyrage.x25519.Identity.generate(),)])
def test_without_the_right_key_the_one_that_is_needed_is_named(identities):
    with pytest.raises(InputError, match=str(read_identities(KEY_FILE)[0].to_public())):
        opened(ENCRYPTED, identities)


def test_a_file_that_holds_no_key_is_not_quoted(tmp_path):
    (tmp_path / "key").write_text("hunter2")
    with pytest.raises(InputError, match="not a key file") as raised:
        read_identities(tmp_path / "key")
    assert "hunter2" not in str(raised.value).replace(str(tmp_path), "")


def test_an_archive_cut_anywhere_is_damaged():
    for length in range(0, len(PLAIN), 97):
        with pytest.raises(DamagedError):
            opened(PLAIN[:length])


def test_no_flipped_byte_changes_what_is_restored():
    good, caught = opened(PLAIN), 0
    positions = [*range(0, len(PLAIN) - 700, 53), *range(len(PLAIN) - 700, len(PLAIN))]
    for position in positions:
        content = bytearray(PLAIN)
        content[position] ^= 0x55
        try:
            found = opened(content)
        except DamagedError:
            caught += 1
        else:
            assert (found.state, found.data.getvalue()) == (good.state, good.data.getvalue())
    assert caught > len(positions) / 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda members, _: members.pop("cluster.lbstate"), "cluster.lbstate is missing"),
        (lambda members, _: members.update({"cluster.yml": b"{}"}), "does not match"),
        (lambda _, manifest: manifest["sha256"].clear(), "does not match"),
        (lambda _, manifest: manifest.pop("created"), "incomplete"),
    ],
)
def test_a_sound_zip_file_with_other_contents_is_damaged(change, message):
    with pytest.raises(DamagedError, match=message):
        opened(rewritten(change))


def test_a_later_release_may_add_to_format_1_and_a_later_format_is_refused():
    def add(members, manifest):
        members["more"], manifest["more"] = b"", 1
        manifest["sha256"]["more"] = hashlib.sha256().hexdigest()

    assert opened(rewritten(add)).state == STATE
    with pytest.raises(RefusedError, match="format 2"):
        opened(rewritten(lambda _, manifest: manifest.update(format_version=2)))


def test_a_plain_etcd_snapshot_opens_without_keys_and_is_checked_too():
    data = opened(PLAIN).data.getvalue()
    assert (opened(data).state, opened(data).data.getvalue()) == (None, data)
    with pytest.raises(DamagedError):
        opened(data[:-4096])
