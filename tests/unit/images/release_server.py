"""A loopback server laid out like upstream's download hosts."""

import functools
import hashlib
import io
import tarfile
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class Releases:
    def __init__(self, root):
        self.root = root
        self.url = ""
        self.requests = []
        self.failures = []  # status codes for the next requests

    def publish(self, product, version, programs, arch="amd64"):
        """Lay out one release as its makers do. Returns its last file."""
        if product == "kubernetes":
            for name, content in programs.items():
                file = self._put(f"dl.k8s.io/release/v{version}/bin/linux/{arch}/{name}", content)
                file.with_name(f"{name}.sha256").write_text(hashlib.sha256(content).hexdigest())
            return file
        repository, name, folder, sums = {
            "etcd": (
                "etcd-io/etcd",
                f"etcd-v{version}-linux-{arch}.tar.gz",
                f"etcd-v{version}-linux-{arch}/",
                "SHA256SUMS",
            ),
            "coredns": ("coredns/coredns", f"coredns_{version}_linux_{arch}.tgz", "", "{}.sha256"),
            "containerd": (
                "containerd/containerd",
                f"containerd-static-{version}-linux-{arch}.tar.gz",
                "bin/",
                "{}.sha256sum",
            ),
            "traefik": (
                "traefik/traefik",
                f"traefik_v{version}_linux_{arch}.tar.gz",
                "",
                f"traefik_v{version}_checksums.txt",
            ),
            "runc": ("opencontainers/runc", f"runc.{arch}", None, "runc.sha256sum"),
            "cni": (
                "containernetworking/plugins",
                f"cni-plugins-linux-{arch}-v{version}.tgz",
                "./",
                "{}.sha256",
            ),
        }[product]
        content = programs["runc"] if folder is None else tarball(programs, folder)
        file = self._put(f"github.com/{repository}/releases/download/v{version}/{name}", content)
        lines = f"{hashlib.sha256(content).hexdigest()}  {name}\n"
        if "{}" not in sums:
            lines = f"{'0' * 64}  {name}.asc\n{lines}{'1' * 64}  source.tar.xz\n"
        if product == "runc":
            lines = (
                f"-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{lines}"
                f"-----BEGIN PGP SIGNATURE-----\n\n{'A' * 64}\n-----END PGP SIGNATURE-----\n"
            )
        file.with_name(sums.format(name)).write_text(lines)
        return file

    def _put(self, path, content):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        return file


def tarball(files, folder):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(folder + name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@contextmanager
def serving_releases(root):
    releases = Releases(root)

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            releases.requests.append(self.path)
            if releases.failures:
                self.send_error(releases.failures.pop(0))
            else:
                super().do_GET()

        def log_message(self, *_):
            pass

    handler = functools.partial(Handler, directory=root)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        releases.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield releases
        finally:
            server.shutdown()
