"""Serves a directory on a port of the real machine's loopback, and on the same port in the lab.

Runs as a script in the workstation's network namespace, with the directory as its argument. Its
standard input is a listening socket, which stays in the namespace that it was made in.
"""

import socket
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class _Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def start(listener: socket.socket, directory: Path) -> ThreadingHTTPServer:
    handler = partial(_Handler, directory=directory)
    server = ThreadingHTTPServer(listener.getsockname(), handler, bind_and_activate=False)
    server.socket.close()
    server.socket = listener
    threading.Thread(target=server.serve_forever).start()
    return server


if __name__ == "__main__":
    outside = socket.socket(fileno=0)
    for each in (outside, socket.create_server(outside.getsockname())):
        start(each, Path(sys.argv[1]))
    threading.Event().wait()  # Once the main thread has ended, Python starts no other.
