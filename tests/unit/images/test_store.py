import io
import os
import random
import signal
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from lbforge.errors import LbforgeError
from lbforge.hosts.docker.tarstream import tar_stream
from lbforge.images import store
from tests.unit.images.archives import images_in, members_of, saved


def add(reference, archive):
    return store.add(reference, "amd64", io.BytesIO(archive))


def loadable(*references):
    images = [store.find(reference, "amd64", verify=True) for reference in references]
    return b"".join(tar_stream(store.load_archive(images)))


@pytest.mark.parametrize("compressed", [False, True])
def test_a_shared_layer_is_kept_and_sent_once(cache, compressed):
    add("x/a:1", saved(b"base", b"a"))
    add("x/b:1", saved(b"base", b"b", compressed=compressed))
    archive = loadable("x/a:1", "x/b:1")
    assert images_in(archive) == {"x/a:1": [b"base", b"a"], "x/b:1": [b"base", b"b"]}
    assert len([name for name in members_of(archive) if name.endswith(".gz")]) == 3
    assert len(list(cache.glob("images/layers/*"))) == 3


def test_a_repeated_layer_saved_as_a_link():
    members = members_of(saved(b"same", b"same"))
    layer = next(iter(members))
    members["manifest.json"] = members["manifest.json"].replace(layer.encode(), b"2/layer.tar", 1)
    link = tarfile.TarInfo("2/layer.tar")
    link.type, link.linkname = tarfile.SYMTYPE, f"../{layer}"
    add("x/a:1", link.tobuf() + b"".join(tar_stream(members)))
    assert images_in(loadable("x/a:1")) == {"x/a:1": [b"same", b"same"]}


def test_architectures_are_kept_apart():
    add("x/a:1", saved(b"a"))
    assert store.find("x/a:1", "arm64") is None
    with pytest.raises(LbforgeError, match="built for arm64, not amd64"):
        add("x/b:1", saved(b"b", arch="arm64"))


@pytest.mark.parametrize(
    "archive",
    [
        b"",
        b"not a tar" * 100,
        saved(b"layer" * 1000)[:3000],
        saved(b"right").replace(b"right", b"wrong"),
        saved(b"layer").replace(b"sha256:", b"../../."),
    ],
    ids=["empty", "garbage", "cut short", "wrong layer", "path for a digest"],
)
def test_a_damaged_archive_leaves_no_image(archive):
    with pytest.raises(LbforgeError, match="archive of x/a:1 is damaged"):
        add("x/a:1", archive)
    assert store.find("x/a:1", "amd64") is None


@pytest.mark.parametrize("part", ["layers", "amd64"])
def test_a_damaged_entry_counts_as_absent_and_heals(cache, part):
    add("x/a:1", saved(b"a"))
    next(cache.glob(f"images/{part}/*")).write_bytes(b"rot")
    assert store.find("x/a:1", "amd64", verify=True) is None
    add("x/a:1", saved(b"a"))
    assert images_in(loadable("x/a:1")) == {"x/a:1": [b"a"]}


def test_writers_at_once():
    layer = random.randbytes(2_000_000)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, ["x/a:1"] * 4, [saved(layer)] * 4))
    assert images_in(loadable("x/a:1")) == {"x/a:1": [layer]}


def test_a_killed_writer_leaves_only_scratch_which_is_swept_later(cache):
    program = (
        "import sys; from lbforge.images import store; "
        "store.add('x/a:1', 'amd64', sys.stdin.buffer)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) as writer:
        # Far more than a pipe holds, so the write returns only once the writer is at work.
        writer.stdin.write(saved(bytes(4_000_000))[:3_000_000])
        writer.stdin.flush()
        writer.kill()
    assert writer.returncode == -signal.SIGKILL
    assert store.find("x/a:1", "amd64") is None
    (leftover,) = cache.glob("scratch/*")
    os.utime(leftover, (0, 0))
    add("x/a:1", saved(b"a"))
    assert not leftover.exists()


def test_an_unusable_cache_is_named(cache):
    cache.write_text("a file")
    with pytest.raises(LbforgeError, match=f"cannot write to the cache in {cache}"):
        add("x/a:1", saved(b"a"))
