"""The S3 client against MinIO on loopback, with a front that makes the faults."""

import http.client
import io
import os
import shutil
import subprocess
import sys
import threading
import time
import tracemalloc
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from secrets import token_hex
from urllib.parse import quote
from urllib.request import urlopen

import pytest

from lbforge.backup.names import recurring_name
from lbforge.backup.s3.bucket import PART_BYTES, Bucket
from lbforge.backup.s3.client import ATTEMPTS, connected
from lbforge.backup.s3.recurring import keep_in_bucket
from lbforge.backup.s3.server import amazon_url
from lbforge.errors import LbforgeError
from tests.authority import Authority
from tests.lab import s3
from tests.lab.s3 import ACCESS_KEY, REGION, SECRET_KEY

SMALL, LARGE = b"data", os.urandom(2 * PART_BYTES + 1)
SIZES = pytest.mark.parametrize("data", [SMALL, LARGE], ids=["whole", "in parts"])
OURS, THEIRS = "01234567", "feedface"
NOW = {"Retry-After": "0"}


class Front(BaseHTTPRequestHandler):
    """Passes a request on, unless its server's `fault` has a status, headers and a body for it."""

    def do(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(self)
        status, headers, body = self.server.fault(self) or self.forwarded(body)
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_POST = do_DELETE = do

    def forwarded(self, body=b""):
        with closing(http.client.HTTPConnection(self.server.behind)) as connection:
            with suppress(ConnectionError):  # MinIO hangs up on a body that it has refused.
                connection.request(self.command, self.path, body, dict(self.headers))
            reply = connection.getresponse()
            headers = {k: v for k, v in reply.getheaders() if k != "Transfer-Encoding"}
            return reply.status, headers, reply.read()

    protocol_version = "HTTP/1.1"

    def end_headers(self):
        super().end_headers()
        self.close_connection = self.server.hangs_up

    def log_message(self, *_):
        pass


@contextmanager
def served(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    address, directory = s3.free_address(), tmp_path_factory.mktemp("minio")
    with s3.minio(directory, address):
        yield f"http://{address}"
    shutil.rmtree(directory)


@pytest.fixture(scope="module")
def admin(url):
    return s3.administrator(url)


@pytest.fixture
def bucket(url, admin):
    """Under Object Lock. MinIO checks a Content-MD5, but unlike Amazon it does without one."""
    s3.make_locked_bucket(admin, name := token_hex(8))
    keys = {"access_key": ACCESS_KEY, "secret_key": SECRET_KEY}
    return Bucket(url=url, name=name, folder="a b/é+%", region=REGION, **keys)


@pytest.fixture
def front(bucket):
    with served(Front) as front:
        front.behind, front.bucket = (
            bucket.url.removeprefix("http://"),
            replace(bucket, url=front.url),
        )
        front.seen, front.fault, front.hangs_up = [], lambda _: None, False
        yield front


def round_trip(bucket, data=SMALL):
    bucket.upload("f.zip", io.BytesIO(data))
    assert [(entry.file, entry.size) for entry in bucket.entries()] == [("f.zip", len(data))]
    assert b"".join(bucket.download("f.zip")) == data


def unfinished(admin, bucket):
    """With no prefix, MinIO lists those of every bucket."""

    def under(prefix):
        return admin.list_multipart_uploads(Bucket=bucket.name, Prefix=prefix).get("Uploads", ())

    keys = {upload["Key"] for upload in under("")}
    return sorted(key.rpartition("/")[2] for key in keys if under(key))


def with_keys(bucket, keys):
    names = ("access_key", "secret_key", "session_token")
    return replace(bucket, **dict(zip(names, keys.values(), strict=True)))


def snapshot(directory, day, series=OURS, data=SMALL):
    path = directory / f"{recurring_name(series, 1, day * 86400)}.zip"
    path.write_bytes(data)
    return path


def files(bucket):
    return {entry.file for entry in bucket.entries()}


@SIZES
def test_a_locked_bucket_gets_md5_and_no_newer_checksum(front, admin, data):
    round_trip(front.bucket, data)
    assert admin.head_object(Bucket=front.bucket.name, Key="a b/é+%/f.zip")["ObjectLockMode"]
    assert all(each.headers["Content-MD5"] for each in front.seen if each.command == "PUT")
    sent = " ".join(name.lower() for each in front.seen for name in each.headers)
    assert "checksum" not in sent
    assert "trailer" not in sent


def test_an_upload_holds_few_parts_in_memory(bucket, tmp_path):
    with (tmp_path / "sparse").open("w+b") as source:
        source.truncate(8 * PART_BYTES)
        tracemalloc.start()
        try:
            bucket.upload("f.zip", source)
            assert tracemalloc.get_traced_memory()[1] < 5 * PART_BYTES
        finally:
            tracemalloc.stop()
    assert bucket.entries()[0].size == 8 * PART_BYTES


@pytest.mark.parametrize(
    "page",
    [b"<!DOCTYPE html><p>Log in", b"<html><body>Log in</body></html>", b"OK", b"{}", b""],
)
def test_a_page_with_status_200_is_neither_a_listing_nor_an_upload(front, page):
    front.fault = lambda _: (200, {"ETag": '"of a page"'} if page else {}, page)
    with pytest.raises(LbforgeError, match="is not S3's"):
        front.bucket.entries()
    for data in (SMALL, LARGE):
        with pytest.raises(LbforgeError, match="is not S3's"):
            front.bucket.upload("f.zip", io.BytesIO(data))


@pytest.mark.parametrize(
    ("step", "answer"),
    [
        ("PUT partNumber=2", (403, {}, b"")),
        ("PUT partNumber=2", (200, {}, b"<html/>")),
        ("POST uploadId", (200, {}, b"<html/>")),
        ("POST uploadId", (200, NOW, b"<Error><Code>InternalError</Code></Error>")),
    ],
)
def test_a_failed_upload_leaves_no_parts(front, admin, step, answer):
    method, query = step.split()
    front.fault = lambda asked: asked.command == method and query in asked.path and answer
    with pytest.raises(LbforgeError, match="cannot write"):
        front.bucket.upload("f.zip", io.BytesIO(LARGE))
    assert (unfinished(admin, front.bucket), files(front.bucket)) == ([], set())


def test_the_parts_of_a_killed_upload_go_with_the_next(bucket, admin):
    for name in ("f.zip", "f.zip.theirs"):
        admin.create_multipart_upload(Bucket=bucket.name, Key=f"{bucket.folder}/{name}")
    round_trip(bucket, LARGE)
    assert unfinished(admin, bucket) == ["f.zip.theirs"]


def test_only_this_clusters_earlier_uploads_are_aborted(front, admin, tmp_path):
    paths = [snapshot(tmp_path, 1), snapshot(tmp_path, 1, THEIRS), snapshot(tmp_path, 3)]
    for path in paths:
        key = f"{front.bucket.folder}/{path.name}"
        admin.create_multipart_upload(Bucket=front.bucket.name, Key=key)
    # Amazon lists uploads by any prefix, and MinIO only by a whole name or by none.
    listing = admin.generate_presigned_url("list_multipart_uploads", {"Bucket": front.bucket.name})
    with urlopen(listing) as reply:
        answer = (200, {}, reply.read())
    front.fault = lambda asked: "?uploads" in asked.path and answer
    keep_in_bucket(front.bucket, snapshot(tmp_path, 2), OURS, 2)
    assert unfinished(admin, front.bucket) == [path.name for path in paths[1:]]


def test_a_host_whose_upload_another_has_overtaken_is_content(front, bucket, tmp_path):
    path = snapshot(tmp_path, 1, data=LARGE)
    front.fault = lambda asked: (
        "partNumber=2" in asked.path and keep_in_bucket(bucket, path, OURS, 1)
    )
    assert keep_in_bucket(front.bucket, path, OURS, 1) == []
    assert not [each for each in front.seen if "partNumber=3" in each.path]
    assert b"".join(bucket.download(path.name)) == LARGE


@SIZES
@pytest.mark.parametrize("status", [429, 503])
def test_each_request_outlasts_a_busy_server(front, status, data):
    front.fault = lambda _: len(front.seen) % 3 and (status, NOW, b"")
    round_trip(front.bucket, data)


def test_retries_wait_as_long_as_they_are_told_and_end(front, monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    front.fault = lambda _: (503, {"Retry-After": "17"}, b"<Error><Code>SlowDown</Code></Error>")
    with pytest.raises(LbforgeError, match="SlowDown"):
        front.bucket.entries()
    assert pauses == [17] * (ATTEMPTS - 1)


def test_a_download_that_breaks_off_goes_on_from_there(front, bucket):
    def cut_short(asked):
        status, headers, body = asked.forwarded()
        return status, headers, body[:PART_BYTES]

    bucket.upload("f.zip", io.BytesIO(LARGE))
    front.fault, front.hangs_up = cut_short, True
    assert b"".join(front.bucket.download("f.zip")) == LARGE
    assert len(front.seen) == 3


def test_a_drill_and_its_original_share_a_bucket_and_each_expires_its_own(bucket, tmp_path):
    kept = set()
    for series, days in ((OURS, (1, 2, 3)), (THEIRS, (3, 4, 5))):
        paths = [snapshot(tmp_path, day, series) for day in days]
        assert [keep_in_bucket(bucket, path, series, 2) for path in paths] == [[]] * 3
        kept |= {path.name for path in paths[1:]}
    assert files(bucket) == kept


def test_a_refusal_to_delete_is_no_failure_but_one_to_write_is(bucket, tmp_path):
    paths = [snapshot(tmp_path, day) for day in (1, 2, 3, 4)]
    writer = with_keys(bucket, s3.temporary_keys(bucket.url, "s3:ListBucket", "s3:PutObject"))
    refusals = [keep_in_bucket(writer, path, OURS, 1) for path in paths[:3]]
    assert [len(each) for each in refusals] == [0, 1, 2]
    reader = with_keys(bucket, s3.temporary_keys(bucket.url, "s3:ListBucket", "s3:DeleteObject"))
    with pytest.raises(LbforgeError, match=r"cannot write .* AccessDenied"):
        keep_in_bucket(reader, paths[3], OURS, 1)
    assert files(bucket) == {path.name for path in paths[:3]}


def test_a_server_in_another_region_says_so_and_is_followed(bucket):
    round_trip(replace(bucket, region="us-east-1"), LARGE)


@pytest.mark.parametrize(
    "region", ["us-east-1", "eu-west-1", "us-gov-west-1", "cn-north-1", "eusc-de-east-1"]
)
def test_amazons_address_is_the_one_that_the_proxy_is_chosen_for(bucket, region):
    amazon = replace(bucket, url=amazon_url(region), region=region)
    with connected(amazon, "") as client:  # Signing sends nothing.
        signed = client.generate_presigned_url("get_object", {"Bucket": "backups", "Key": "f"})
    assert signed.startswith(f"{amazon.url}/backups/f?")


def test_a_wrong_key_or_token_is_named_and_not_quoted(bucket):
    temporary = with_keys(bucket, s3.temporary_keys(bucket.url))
    round_trip(temporary)
    for wrong, code in (("secret_key", "SignatureDoesNotMatch"), ("session_token", "InvalidToken")):
        with pytest.raises(LbforgeError, match=code) as raised:
            replace(temporary, **{wrong: "mistyped"}).entries()
        assert "mistyped" not in str(raised.value)
        assert temporary.access_key not in str(raised.value)


def test_with_no_keys_the_instances_role_is_asked_each_time(front, url, monkeypatch):
    keyless = replace(front.bucket, access_key=None, secret_key=None)
    with served(s3.Metadata) as metadata, monkeypatch.context() as environment:
        environment.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.url)
        environment.delenv("AWS_EC2_METADATA_DISABLED")
        environment.setenv("no_proxy", "*")
        for _ in range(2):
            metadata.keys = s3.temporary_keys(url)
            round_trip(keyless)
            assert front.seen[-1].headers["X-Amz-Security-Token"] == metadata.keys["Token"]
        metadata.keys = {}
        with pytest.raises(LbforgeError, match="has no instance role"):
            keyless.entries()


def test_the_environment_diverts_nothing_from_a_bucket_that_has_keys(bucket, monkeypatch):
    nowhere = f"http://{s3.free_address()}"
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "http_proxy"):
        monkeypatch.setenv(name, nowhere)
    monkeypatch.setenv("AWS_PROFILE", "absent")
    monkeypatch.setenv("AWS_USE_FIPS_ENDPOINT", "true")
    round_trip(bucket)


@pytest.fixture
def proxy(tmp_path):
    if not shutil.which("tinyproxy"):
        pytest.skip("the proxy is Debian's tinyproxy-bin")
    address, settings = s3.free_address(), tmp_path / "proxy.conf"
    settings.write_text(f"Listen 127.0.0.1\nPort {address.split(':')[1]}\nBasicAuth u hunter2\n")
    with s3.serving(["tinyproxy", "-d", "-c", settings], tmp_path / "proxy.log", "Accepting"):
        yield address


def test_plain_http_goes_through_the_proxy_with_its_login(front, proxy):
    with pytest.raises(LbforgeError, match="through the proxy: 40") as raised:
        replace(front.bucket, proxy=f"http://u:{quote('hunteré')}@{proxy}").entries()
    assert "hunter" not in str(raised.value)
    round_trip(replace(front.bucket, proxy=f"http://u:hunter2@{proxy}"), LARGE)
    assert all("tinyproxy" in each.headers["Via"] for each in front.seen)
    assert not any(each.headers["Proxy-Authorization"] for each in front.seen)


def test_tls_under_a_private_intermediate_is_tunnelled_through_the_proxy(bucket, proxy, tmp_path):
    root = Authority(tmp_path, "root")
    issuer = Authority(tmp_path, "issuer", root)
    certificate, key = issuer.issue("s3", "subjectAltName=IP:127.0.0.1")
    certificate.rename(tmp_path / "public.crt")
    key.rename(tmp_path / "private.key")
    (tmp_path / "data" / bucket.name).mkdir(parents=True)
    address = s3.free_address()
    secure = replace(bucket, url=f"https://{address}", proxy=f"http://u:hunter2@{proxy}")
    with s3.minio(tmp_path, address):
        with pytest.raises(LbforgeError, match="certificate verify failed"):
            secure.entries()
        trusting = replace(secure, ca=issuer.certificate.read_text())
        round_trip(trusting, LARGE)
        with pytest.raises(LbforgeError, match="InvalidAccessKeyId"):
            replace(trusting, access_key="other").upload("f", io.BytesIO(LARGE[:PART_BYTES]))
    assert f"CONNECT {address}" in (tmp_path / "proxy.log").read_text()


def test_no_process_holds_the_client_before_it_uses_a_bucket():
    modules = "lbforge.agent.backup, lbforge.agent.run, lbforge.cli.main, lbforge.commands.up"
    script = f"import sys, {modules}; print('botocore' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
