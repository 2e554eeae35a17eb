"""Objects to tell which moment a cluster is at, and an S3 server for a lab."""

import base64
import json
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime

from lbforge.pki.certificates import Subject, issue, new_authority
from tests.lab.harness import eventually, run
from tests.lab.s3 import conda_program
from tests.lab.workloads import manifest


def remember(lab, moment):
    """Returns the revision of the last write."""
    lab.apply(
        manifest("v1", "ConfigMap", f"at-{moment}"),
        manifest("v1", "Secret", "moment", stringData={"moment": moment}),
    )
    return int(lab.get("secret/moment")["metadata"]["resourceVersion"])


def assert_as_remembered(lab, moment, *, beyond):
    """`beyond` is a revision from the later moment, whose objects must be gone."""
    assert base64.b64decode(lab.get("secret/moment")["data"]["moment"]).decode() == moment
    path = "/api/v1/namespaces/default/configmaps"
    found = json.loads(lab.kubectl("get", f"--raw={path}"))
    names = {item["metadata"]["name"] for item in found["items"]}
    assert f"at-{moment}" in names
    assert "at-later" not in names
    assert int(found["metadata"]["resourceVersion"]) > beyond
    watch = f"{path}?watch=1&timeoutSeconds=5&resourceVersion={beyond}"
    assert json.loads(lab.kubectl("get", f"--raw={watch}"))["object"]["code"] == 410


def newest(lab):
    return lab.json("status", status=None)["etcd"]["newest_snapshot"]


@contextmanager
def s3_server(lab, directory):
    """On the lab's workstation, with TLS under a CA of its own. Yields an s3backupconfig."""
    address, now = lab.info["workstation_address"], datetime.now(UTC).replace(microsecond=0)
    authority = new_authority("S3 CA", now)
    pair = issue(authority, Subject("s3", "s3", server_names=(address,)), b"seed", now)
    keys = {"accessKey": "the-access-key", "secretKey": "the/secret+key"}
    user = {"name": "lab", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (directory / "users.json").write_text(json.dumps({"identities": [user]}))
    (directory / "s3.crt").write_text(pair.certificate)
    (directory / "s3.key").write_text(pair.key)
    inside = ["nsenter", f"--target={lab.pid(None)}", "--net", conda_program("seaweedfs", "weed")]
    options = [f"-ip={address}", "-dir=.", "-master.volumeSizeLimitMB=64", "-s3", "-s3.port=8333"]
    options += ["-volume.max=100"]
    options += ["-s3.config=users.json", "-s3.cert.file=s3.crt", "-s3.key.file=s3.key"]

    def make_bucket():
        command = ["timeout", "20", *inside, "shell", f"-master={address}:9333"]
        made = run(command, input="s3.bucket.create -name backups\ns3.bucket.list\n")
        return "backups" in made.stdout

    with (directory / "log").open("w") as log:
        server = subprocess.Popen([*inside, "server", *options], cwd=directory, stderr=log)
    try:
        eventually(lambda: lab.sh("cp1", f"nc -z -w2 {address} 8333; echo open"), 30)
        eventually(make_bucket, 30)
        yield {
            "endpoint": f"{address}:8333",
            "bucket_name": "backups",
            "folder": "clusters/a b",
            "access_key": keys["accessKey"],
            "secret_key": keys["secretKey"],
            "custom_ca": authority.certificate,
        }
    finally:
        server.kill()
        server.wait()
