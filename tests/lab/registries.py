"""A private registry and a proxy on a lab's workstation, and images like upstream's."""

import gzip
import io
import json
import shutil
import subprocess
import tarfile
from contextlib import contextmanager
from datetime import UTC, datetime
from hashlib import sha256

import bcrypt
import pytest

from lbforge.hosts.docker.tarstream import tar_stream
from lbforge.images import store
from lbforge.lab.software.workload import busybox_layer
from lbforge.lab.system import architecture
from lbforge.pki.certificates import Subject, issue, new_authority
from tests.lab.harness import eventually

PORT, PROXY_PORT = 5443, 3128
OUTSIDE = "registry.outside.test"
"""A name of the registry that only the proxy can resolve."""
USER, PASSWORD = "puller", 'the "registry\'s" $ecret:é'
PROXY_USER, PROXY_PASSWORD = "site", "the-proxys-secret"
_LIBRARIES = ("libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "libresolv.so.2")


@contextmanager
def _serving(lab, command, port, log):
    with log.open("w") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        address = lab.info["workstation_address"]
        eventually(lambda: lab.sh("cp1", f"nc -z -w2 {address} {port}; echo open"), 30, 0.05)
        yield
    finally:
        server.kill()
        server.wait()


@contextmanager
def private_registry(lab):
    """With TLS under a CA of its own, and a password. Yields the CA."""
    address, now = lab.info["workstation_address"], datetime.now(UTC).replace(microsecond=0)
    authority = new_authority("Registry CA", now)
    subject = Subject("registry", "registry", server_names=(address, OUTSIDE))
    pair = issue(authority, subject, b"seed", now)
    home = lab.directory / ".lbforge-lab/workstation/root/srv/private"
    home.mkdir(parents=True)
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": "/srv/private/storage"}},
        "auth": {"htpasswd": {"realm": "site", "path": "/srv/private/users"}},
        "http": {
            "addr": f"{address}:{PORT}",
            "tls": {"certificate": "/srv/private/tls.crt", "key": "/srv/private/tls.key"},
        },
    }
    hashed = bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()
    (home / "users").write_text(f"{USER}:{hashed}\n")
    (home / "tls.crt").write_text(pair.certificate)
    (home / "tls.key").write_text(pair.key)
    (home / "config.yml").write_text(json.dumps(settings))
    inside = ["nsenter", f"--target={lab.pid(None)}", "--net", "--mount", "--root", "--wd"]
    command = [*inside, "docker-registry", "serve", "/srv/private/config.yml"]
    with _serving(lab, command, PORT, lab.directory / "registry.log"):
        yield authority.certificate


@contextmanager
def proxy(lab):
    """tinyproxy, with a password. Yields its log."""
    if not shutil.which("tinyproxy"):
        pytest.skip("the proxy is Debian's tinyproxy-bin")
    address = lab.info["workstation_address"]
    settings, names, log = (lab.directory / f"proxy.{end}" for end in ("conf", "hosts", "log"))
    settings.write_text(
        f"Listen {address}\nPort {PROXY_PORT}\nLogLevel Connect\nTimeout 60\n"
        f'LogFile "{log}"\nBasicAuth {PROXY_USER} {PROXY_PASSWORD}\n'
    )
    names.write_text(f"{address} {OUTSIDE}\n")
    script = 'mount --bind "$0" /etc/hosts; exec tinyproxy -d -c "$1"'
    inside = ["nsenter", f"--target={lab.pid(None)}", "--net", "unshare", "--mount"]
    command = [*inside, "sh", "-ec", script, names, settings]
    with _serving(lab, command, PROXY_PORT, lab.directory / "proxy.out"):
        yield log


def shell_less(tree, reference, programs_of):
    """Into the cache: the programs of one of lbforge's images, their C library, and no more."""
    files = {f"lib/{name}": next(tree.glob(f"usr/lib/*-gnu/{name}")) for name in _LIBRARIES}
    loader = next(tree.glob("usr/lib/*-gnu/ld-linux-*"))
    files |= {f"{directory}/{loader.name}": loader for directory in ("lib", "lib64")}
    settings = {"User": "65532:65532", "Entrypoint": ["/go-runner"], "Cmd": ["--absent"]}
    return _image(reference, settings, b"".join(tar_stream(files)), _largest_layer(programs_of))


def busybox(tree, reference):
    return _image(reference, {"Env": ["PATH=/bin"]}, busybox_layer(tree))


def pod_images_in(runtime, references):
    """Those that lbforge's runtime image carries, under the given names."""
    with tarfile.open(_largest_layer(runtime), "r|gz") as layer:
        return [
            store.add(references[member.name], architecture(), layer.extractfile(member))
            for member in layer
            if member.name in references
        ]


def _largest_layer(reference):
    _base, *layers = store.find(reference, architecture()).layers
    return max(layers, key=lambda layer: layer.stat().st_size)


def _image(reference, settings, layer, *cached_layers):
    digests = [sha256(layer).hexdigest(), *(cached.stem for cached in cached_layers)]
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{digest}" for digest in digests]}
    config = {"architecture": architecture(), "os": "linux", "config": settings, "rootfs": rootfs}
    members = dict(zip(digests, [gzip.compress(layer, 1), *cached_layers], strict=True))
    members["config.json"] = json.dumps(config).encode()
    members["manifest.json"] = json.dumps([{"Config": "config.json", "Layers": digests}]).encode()
    return store.add(reference, architecture(), io.BytesIO(b"".join(tar_stream(members))))
