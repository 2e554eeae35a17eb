"""What the hosts find around them: neighbours, a firewall and someone else's etcd."""

import base64
import json
import socket
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

from lbforge.pki.certificates import Subject, issue
from lbforge.pki.keyring import now
from lbforge.pki.tls import load_key_pair


class Network:
    def __init__(self):
        self.owners, self.routers = [], []
        """What answers on the virtual address, and the (router id, address) of VRRP adverts."""
        self.holders = None
        """Whose keepalived takes that address. By default, the first that runs one."""
        self.refuses = lambda host, target: False

    def survey(self):
        return json.dumps({"owners": self.owners, "routers": self.routers})

    def probe(self, host, request):
        blocked = [t | {"reason": "refused"} for t in request["dial"] if self.refuses(host, t)]
        return json.dumps({"blocked": blocked})


class Channel(socket.socket):
    """An SSH session."""

    stderr = b""

    def settimeout(self, seconds):
        """Unlike a socket's, this works on one that is closed."""
        with suppress(OSError):
            super().settimeout(seconds)

    def recv_stderr(self, size):
        return self.stderr


class ExternalEtcd:
    """`stores` has each URL's keys. A URL that is not there is down."""

    def __init__(self, authority, names, stores):
        self.stores = stores
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.verify_mode = ssl.CERT_REQUIRED
        self._tls.load_verify_locations(cadata=authority.certificate)
        subject = Subject("", "etcd", server_names=names)
        load_key_pair(self._tls, issue(authority, subject, b"", now()))

    def dial(self, command):
        """Runs `docker system dial-stdio`."""
        ours, theirs = socket.socketpair()
        channel = Channel(fileno=ours.detach())
        if any(url.replace("https", "tcp") in word for url in self.stores for word in command):
            threading.Thread(target=self._serve, args=(theirs,), daemon=True).start()
        else:
            channel.stderr = b"dial tcp: connection refused"
            theirs.close()
        return channel

    def etcdctl(self, command):
        if (store := self.stores.get(command[1].removeprefix("--endpoints="))) is None:
            return 1, "context deadline exceeded"
        if "put" in command:
            store[command[-2]] = command[-1]
        matches = str.startswith if "--prefix" in command else str.__eq__
        found = [key for key in store if matches(key, command[-1])]
        pairs = [{"key": _encoded(key), "value": _encoded(store[key])} for key in found]
        return 0, json.dumps({"header": {"cluster_id": id(store)}, "kvs": pairs})

    def _serve(self, plain):
        with suppress(OSError), self._tls.wrap_socket(plain, server_side=True) as secure:
            _Healthy(secure, ("", 0), None)


class _Healthy(BaseHTTPRequestHandler):
    def do_GET(self):
        body = b'{"health": "true", "etcdserver": "3.6.1"}'
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        self.close_connection = False


def _encoded(text):
    return base64.b64encode(text.encode()).decode()
