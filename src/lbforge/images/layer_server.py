"""Serves the layers of a `docker save` archive to other hosts. Runs on a host, as `python3 -c`.

It uses the standard library alone, so that the agent image of any lbforge can run it. Its input
is a token on one line and then the archive, and it lives until that input ends. A request is one
line: the token and a layer's digest. The answer is the uncompressed layer, or nothing.
An archive from the workstation has only layers, under PACKED, and they are served as they are.
"""

import gzip
import hmac
import io
import json
import os
import shutil
import socket
import sys
import tarfile
import tempfile
import threading
from contextlib import suppress
from typing import IO, Any

CHUNK = 256 * 1024
PACKED = "packed/"
# Fills whole packets, so that a path which drops those fails the probe and not the transfer.
PROBE, PROBE_BYTES = "probe", 16384
REQUEST_SECONDS, STALL_SECONDS = 10, 600


def spool(saved: IO[bytes]) -> dict[str, IO[bytes]]:
    """Each layer by its digest, in files that have no name and so end with the process."""
    files: dict[str, IO[bytes]] = {}
    links = {}
    with tarfile.open(fileobj=saved, mode="r|", bufsize=CHUNK) as archive:
        for member in archive:
            if member.issym():
                links[member.name] = member.linkname.removeprefix("../")
            elif isinstance(content := archive.extractfile(member), io.BufferedReader):
                # The containerd image store saves a layer as it got it.
                packed = content.peek(2).startswith(b"\x1f\x8b")
                packed &= not member.name.startswith(PACKED)
                file = files[member.name] = tempfile.TemporaryFile()  # noqa: SIM115
                shutil.copyfileobj(gzip.open(content) if packed else content, file, CHUNK)  # noqa: SIM115
                file.flush()

    if all(name.startswith(PACKED) for name in files):
        return {name.removeprefix(PACKED): file for name, file in files.items()}

    def parsed(name: str) -> Any:
        files[name].seek(0)
        return json.load(files[name])

    layers = {}
    try:
        for image in parsed("manifest.json"):
            digests = parsed(image["Config"])["rootfs"]["diff_ids"]
            for digest, name in zip(digests, image["Layers"], strict=True):
                layers[digest.removeprefix("sha256:")] = files[links.get(name, name)]
    except KeyError:
        raise ValueError("its Docker saves an incomplete archive") from None
    return layers


def answer(peer: socket.socket, token: bytes, layers: dict[str, IO[bytes]]) -> None:
    with peer, peer.makefile("rb") as request, suppress(OSError):
        peer.settimeout(REQUEST_SECONDS)
        given, _, rest = request.readline(200).partition(b" ")
        if not hmac.compare_digest(given, token):
            return
        peer.settimeout(STALL_SECONDS)
        wanted = rest.strip().decode(errors="replace")
        if wanted == PROBE:
            peer.sendall(bytes(PROBE_BYTES))
        elif wanted in layers:
            offset = 0  # Our own, as several peers read one file at once.
            while chunk := os.pread(layers[wanted].fileno(), CHUNK, offset):
                peer.sendall(chunk)
                offset += len(chunk)


def main(address: str, port: int, lifetime: float) -> None:
    # For a workstation that vanishes without closing its connection.
    timer = threading.Timer(lifetime, os._exit, [1])
    timer.daemon = True
    timer.start()
    stdin = io.FileIO(0)  # Unbuffered: a full buffer may never come.
    token = stdin.readline().strip()
    layers: dict[str, IO[bytes]] = {}
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    listener = socket.create_server((address, port), family=family)

    def accept() -> None:
        while True:
            arguments = (listener.accept()[0], token, layers)
            threading.Thread(target=answer, args=arguments, daemon=True).start()

    if token:
        threading.Thread(target=accept, daemon=True).start()
        print("listening", flush=True)
        layers.update(spool(stdin))
        print("ready", flush=True)
        stdin.readall()


if __name__ == "__main__":
    sys.excepthook = lambda _, error, __: print(error, flush=True)
    main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
