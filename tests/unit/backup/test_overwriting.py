from pathlib import Path
from types import SimpleNamespace

import pytest

from lbforge.backup.directory import Directory
from lbforge.backup.names import Entry
from lbforge.commands.etcd.overwriting import require_free_name
from lbforge.errors import RefusedError
from lbforge.hosts.host import Host
from lbforge.phases.snapshots.places import Copy

HERE = Path(__file__).parent
MANIFEST = Directory(HERE).manifest("format-1.zip")
ENTRY = Entry("kept.zip", 0, 1)
HOST = Host(SimpleNamespace(name="cp1"), None, None, None, {})
SESSION = SimpleNamespace(fleet=SimpleNamespace(hosts={"cp1": HOST}))


def uploaded(content):
    return Copy(ENTRY, SimpleNamespace(download=lambda _: [content]))


OURS = [Copy(ENTRY, HOST, MANIFEST), uploaded((HERE / "format-1.zip").read_bytes())]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LBFORGE_CACHE", str(tmp_path))


@pytest.mark.parametrize("copy", [*OURS, Copy(ENTRY, HOST)], ids=["host", "bucket", "damaged"])
def test_a_name_that_is_taken_needs_force(copy):
    require_free_name(SESSION, "other", [copy], MANIFEST.series, force=False)
    with pytest.raises(RefusedError, match="--force"):
        require_free_name(SESSION, "kept", [copy], MANIFEST.series, force=False)
    require_free_name(SESSION, "kept", [copy], MANIFEST.series, force=True)


@pytest.mark.parametrize("copy", [*OURS, uploaded(b"of RKE")], ids=["host", "bucket", "unknown"])
def test_force_does_not_replace_what_another_cluster_wrote(copy):
    with pytest.raises(RefusedError, match="did not write"):
        require_free_name(SESSION, "kept", [copy], "feedface", force=True)
