"""`etcd snapshot-verify --file`, which needs no cluster."""

import json

import pyrage
import pytest
from typer.testing import CliRunner

from lbforge.cli.main import app
from tests.unit.backup.test_archive import ENCRYPTED, KEY_FILE, PLAIN


@pytest.fixture
def verify(tmp_path, monkeypatch):
    monkeypatch.setenv("LBFORGE_CACHE", str(tmp_path))

    def run(content, *flags):
        (file := tmp_path / "old.zip").write_bytes(content)
        done = CliRunner().invoke(
            app, ["etcd", "snapshot-verify", f"--file={file}", "-ojson", *flags]
        )
        return done.exit_code, json.loads(done.stdout)

    return run


@pytest.mark.parametrize(
    ("content", "flags", "opened"),
    [(PLAIN, [], True), (ENCRYPTED, [], False), (ENCRYPTED, [f"--identity={KEY_FILE}"], True)],
    ids=["plain", "without its key", "with its key"],
)
def test_a_sound_archive(verify, content, flags, opened):
    code, report = verify(content, *flags)
    (copy,) = report["copies"]
    assert (code, report["verified"], copy["opened"]) == (0, True, opened)
    assert copy["kubernetes"].startswith("v1.")


@pytest.mark.parametrize(
    "content", [b"", PLAIN[:-100], ENCRYPTED[:200] + b"x" + ENCRYPTED[201:]], ids=len
)
def test_a_damaged_archive(verify, content):
    code, report = verify(content)
    assert (code, report["verified"]) == (1, False)
    assert report["copies"][0]["problem"]


def test_the_wrong_key_is_an_error(verify, tmp_path):
    (other := tmp_path / "other.key").write_text(str(pyrage.x25519.Identity.generate()))
    code, report = verify(ENCRYPTED, f"--identity={other}")
    assert code == 2
    assert "is encrypted to age1" in report["error"]["message"]
