"""MinIO, which has Object Lock, policies and temporary keys, and a mock of EC2's metadata service.

As a program, it does the same inside one of a lab's network namespaces.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from botocore.session import Session

from lbforge.cache import cache_dir
from tests.lab.harness import eventually, run

ROOT = Path(__file__).parents[2]
METADATA = "169.254.169.254"
ACCESS_KEY, SECRET_KEY, REGION = "the-access-key", "the/secret+key", "eu-north-1"


def conda_program(package, name):
    prefix = cache_dir() / "lab" / package
    if not (prefix / "bin" / name).exists():
        if not shutil.which("micromamba"):
            pytest.skip("the S3 server comes from conda-forge, by micromamba")
        run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", package])
    return prefix / "bin" / name


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


@contextmanager
def serving(command, log, ready, **options):
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, **options) as server,
    ):
        try:
            eventually(lambda: ready in log.read_text(), 60, 0.05)
            yield
        finally:
            server.kill()


def minio(directory, address, inside=()):
    """It speaks TLS if `directory` has a public.crt and a private.key."""
    settings = {"ROOT_USER": ACCESS_KEY, "ROOT_PASSWORD": SECRET_KEY, "SITE_REGION": REGION}
    settings |= {"BROWSER": "off", "UPDATE": "off"}
    command = [*inside, conda_program("minio-server", "minio"), "server", f"--address={address}"]
    command += [f"--certs-dir={directory}", directory / "data"]
    environment = os.environ | {f"MINIO_{name}": value for name, value in settings.items()}
    return serving(command, directory / "minio.log", "API: ", env=environment)


def administrator(url, service="s3", verify=None):
    return Session().create_client(service, REGION, None, True, verify, url, ACCESS_KEY, SECRET_KEY)


def make_locked_bucket(s3, name):
    s3.create_bucket(Bucket=name, ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}}
    lock = {"ObjectLockEnabled": "Enabled", "Rule": rule}
    s3.put_object_lock_configuration(Bucket=name, ObjectLockConfiguration=lock)


def temporary_keys(url, *actions):
    allowed = {"Effect": "Allow", "Action": actions or ["s3:*"], "Resource": ["arn:aws:s3:::*"]}
    granted = administrator(url, "sts").assume_role(
        RoleArn="arn:aws:iam::123456789012:role/etcd",
        RoleSessionName="test",
        Policy=json.dumps({"Version": "2012-10-17", "Statement": [allowed]}),
    )["Credentials"]
    keys = {name: granted[name] for name in ("AccessKeyId", "SecretAccessKey")}
    return keys | {"Token": granted["SessionToken"]}


class Metadata(BaseHTTPRequestHandler):
    """IMDSv2 alone. It hands out its server's `keys`."""

    def do_PUT(self):
        asks_well = self.headers["X-aws-ec2-metadata-token-ttl-seconds"]
        self.answer(200 if self.path == "/latest/api/token" and asks_well else 400, "session")

    def do_GET(self):
        if self.headers["X-aws-ec2-metadata-token"] != "session":
            return self.answer(401, "")
        expiry = {"Expiration": f"{datetime.now(UTC) + timedelta(hours=6):%Y-%m-%dT%H:%M:%SZ}"}
        pages = {"": "etcd", "etcd": json.dumps(self.server.keys | expiry)}
        page = pages.get(self.path.removeprefix("/latest/meta-data/iam/security-credentials/"))
        return self.answer(200 if page else 404, page or "")

    def answer(self, status, text):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())


@contextmanager
def instance_role(keys, address, inside):
    command = [*inside, sys.executable, "-m", __name__, "role", address, json.dumps(keys)]
    with subprocess.Popen(command, cwd=ROOT) as server:
        try:
            yield
        finally:
            server.kill()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["prepare", address]:
            make_locked_bucket(administrator(f"http://{address}"), "locked")
            print(json.dumps(temporary_keys(f"http://{address}")))
        case ["role", address, keys]:
            host, port = address.split(":")
            mock = HTTPServer((host, int(port)), Metadata)
            mock.keys = json.loads(keys)
            mock.serve_forever()
