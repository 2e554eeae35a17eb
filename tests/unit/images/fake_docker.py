"""Docker's client as `peers.sh` calls it. Archives are files in $STORE, and `run` runs Python."""

import os
import shutil
import socket
import sys
from pathlib import Path

arguments, store = sys.argv[1:], Path(os.environ["STORE"])
with (store / "calls").open("a") as calls:
    print(arguments, dict(os.environ), file=calls)

if arguments[0] == "save":
    sys.stdout.buffer.write((store / "saved").read_bytes())
elif arguments[0] == "load":
    (store / "loaded").write_bytes(sys.stdin.buffer.read())
elif arguments[0] == "run":
    os.execv(sys.executable, [sys.executable, *arguments[arguments.index("-I") :]])
else:
    address, _, port = arguments[1].removeprefix("tcp://").rpartition(":")
    try:
        with socket.create_connection((address, int(port))) as peer:
            peer.sendall(sys.stdin.buffer.read())
            shutil.copyfileobj(peer.makefile("rb"), sys.stdout.buffer)
    except ConnectionRefusedError:
        sys.exit("dial tcp: connection refused")
