"""A small HTTPS server whose answers the test decides."""

import datetime
import json
import socket
import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

HANG_UP = object()


@dataclass
class Request:
    method: str
    path: str
    query: dict
    content_type: str | None
    body: object


@dataclass
class Reply:
    body: object = field(default_factory=dict)
    status: int = 200
    headers: dict = field(default_factory=dict)
    events: object = None  # An iterable to stream in place of the body.


def status(code, reason="", message="", **headers):
    body = {"kind": "Status", "code": code, "reason": reason, "message": message}
    return Reply(body, code, {name.replace("_", "-"): value for name, value in headers.items()})


def write_identity(directory):
    """One PEM file that is the CA, the server's identity and the client's."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    path = directory / "identity.pem"
    path.write_bytes(
        certificate.public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return path


def client_tls(identity):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(identity)
    tls.load_cert_chain(identity)
    return tls


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        url = urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        query = dict(parse_qsl(url.query))
        request = Request(self.command, url.path, query, self.headers["Content-Type"], body)
        self.server.requests.append(request)
        reply = self.server.answer(request)
        if reply is HANG_UP:
            self.close_connection = True
            return
        self.send_response(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        if reply.events is None:
            text = reply.body if isinstance(reply.body, str) else json.dumps(reply.body)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text.encode())
            return
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in reply.events:
            if event is HANG_UP:
                self.close_connection = True
                return
            line = json.dumps(event).encode() + b"\n"
            self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PATCH = do_DELETE = serve

    def log_message(self, *args):
        pass


class TlsServer(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, identity, answer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer = answer
        self.requests = []
        self.dials = 0
        self.open = set()
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(identity)
        self.tls.load_verify_locations(identity)
        self.tls.verify_mode = ssl.CERT_REQUIRED
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def finish_request(self, request, client_address):
        self.open.add(client_address)
        with suppress(OSError), self.tls.wrap_socket(request, server_side=True) as secure:
            super().finish_request(secure, client_address)
        self.open.remove(client_address)

    def dial(self):
        self.dials += 1
        return socket.create_connection(self.server_address, timeout=5)

    def stop(self):
        self.shutdown()
        self.server_close()
