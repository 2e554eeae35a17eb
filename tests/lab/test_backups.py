"""The backups of one host, on a small disk and in S3. The other host waits to replace it."""

import json
import os
import shutil
import sys
import zipfile

import pyrage
import pytest

from tests.lab.etcd_faults import fill_etcd
from tests.lab.harness import LBFORGE, eventually, replaced, run
from tests.lab.s3 import METADATA, ROOT, instance_role, minio
from tests.lab.snapshots import assert_as_remembered, newest, remember, s3_server
from tests.lab.stock import stocked_lab
from tests.lab.workloads import SERVE_HOSTNAME, deployed, pod, service

DIRECTORY = "/var/backups/lbforge"
RESTORE = ("etcd", "snapshot-restore", "--yes")
BACKUPS = "services.etcd.backup_config"
IDENTITY = pyrage.x25519.Identity.generate()
OFTEN = {"encrypt_to": str(IDENTITY.to_public()), "interval_hours": 0.001, "retention": 2}
RAISE_ALARM = """cd /etc/lbforge/etcd/*
    curl -fsS --cacert ca.crt --cert member.crt --key member.key \\
        https://127.0.0.1:2379/v3/maintenance/alarm \\
        -d '{"action": "ACTIVATE", "memberID": "1", "alarm": "NOSPACE"}'"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    shape = ("--control-planes=2", "--workers=0")
    with stocked_lab(tmp_path_factory.mktemp("backups"), *shape) as lab:
        with lab.edited() as document:
            lab.spare = document["nodes"].pop()
        lab.set("services.etcd.extra_args", {"quota-backend-bytes": 16 << 20})
        lab.sh("cp1", f"mkdir -p {DIRECTORY}; mount -t tmpfs -o size=300m none {DIRECTORY}")
        lab.lbforge("up")
        yield lab


@pytest.fixture
def s3(lab, tmp_path_factory):
    """An empty bucket."""
    with s3_server(lab, tmp_path_factory.mktemp("s3")) as settings:
        yield settings


def beside_s3(lab, *arguments, **options):
    command = [*LBFORGE, "etcd", *arguments, f"--config={lab.config}", "--output=json"]
    return json.loads(lab.lab("exec", "--", *command, **options).stdout)


def test_a_full_disk_costs_no_older_snapshot_and_shows_in_status(lab):
    eventually(lambda: newest(lab))
    lab.lbforge("etcd", "snapshot-save", "--name=good")
    before = lab.sh("cp1", f"cd {DIRECTORY}; ls -A; sha256sum *.zip")
    lab.sh("cp1", f"cat /dev/zero >{DIRECTORY}/filler || :; truncate -s -64K {DIRECTORY}/filler")
    with lab.reverted():
        try:
            failed = lab.lbforge("etcd", "snapshot-save", "--name=good", "--force", status=1)
            assert "the disk is full" in failed.stderr
            lab.set(BACKUPS, {"interval_hours": 0.001, "retention": 1})
            lab.lbforge("up")
            eventually(lambda: "the disk is full" in lab.lbforge("status", status=1).stdout)
            assert (
                lab.sh("cp1", f"cd {DIRECTORY}; ls -A | grep -v filler; sha256sum *.zip") == before
            )
        finally:
            lab.sh("cp1", f"rm {DIRECTORY}/filler")
        eventually(lambda: newest(lab)["name"].startswith("recurring-"))


@pytest.mark.long
def test_a_bucket_that_refuses_shows_in_status_and_holds_up_no_rollout(lab, s3):
    before = lab.all_containers()
    with lab.reverted():
        lab.set(BACKUPS, OFTEN | {"s3backupconfig": s3 | {"secret_key": "mistyped"}})
        assert "mistyped" not in lab.lbforge("plan").stdout
        lab.lbforge("up")
        eventually(lambda: "SignatureDoesNotMatch" in lab.lbforge("status", status=1).stdout)
        assert "before-rollout-" in lab.lbforge("restart", "--service=kubeproxy").stderr
        assert replaced(before, lab.all_containers()) == {("cp1", "kube-proxy")}


def test_a_host_with_no_keys_uploads_by_its_role_to_a_locked_bucket(lab, tmp_path):
    def inside(host):
        return ["nsenter", f"--target={lab.pid(host)}", "--net"]

    # For good, so that the host's requests for a role never leave its own namespace.
    lab.sh("cp1", f"ip route replace local {METADATA} dev lo")
    address = f"{lab.info['workstation_address']}:9000"
    with minio(tmp_path, address, inside(None)), lab.reverted():
        setup = [*inside(None), sys.executable, "-m", "tests.lab.s3", "prepare", address]
        keys = json.loads(run(setup, cwd=ROOT).stdout)
        bucket = {"endpoint": f"http://{address}", "bucket_name": "locked"}
        lab.set(BACKUPS, OFTEN | {"s3backupconfig": bucket})
        lab.lbforge("up")
        eventually(lambda: "no instance role" in lab.lbforge("status", status=1).stdout, 60)
        session = os.environ | {
            "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
            "AWS_SESSION_TOKEN": keys["Token"],
        }
        with instance_role(keys, f"{METADATA}:80", inside("cp1")):
            eventually(lambda: beside_s3(lab, "snapshot-list", "--s3", env=session)["snapshots"])
            eventually(lab.healthy)
        logs = lab.sh("cp1", "docker logs lbforge-backup 2>&1")
        assert not [key for key in keys.values() if key in logs]


def test_defrag_makes_a_full_etcd_writable_again(lab):
    fill_etcd(lab)
    assert "etcd is full" in lab.lbforge("up", status=1).stderr
    assert "NOSPACE" in lab.lbforge("status", status=1).stdout
    (member,) = lab.json("etcd", "defrag")["members"]
    assert member["bytes_after"] < member["bytes_before"] / 2
    lab.kubectl("delete", "configmap/ballast")
    eventually(lab.healthy)


@pytest.mark.long
def test_a_plain_etcdctl_snapshot_is_restored_with_the_local_state(lab, tmp_path):
    remember(lab, "plain")
    lab.sh("cp1", "docker exec etcd etcdctl snapshot save /var/lib/etcd/plain.db")
    plain = shutil.copy(f"/proc/{lab.pid('cp1')}/root/var/lib/etcd/plain.db", tmp_path)
    seen = remember(lab, "later")
    assert "--use-local-state" in lab.lbforge(*RESTORE, f"--file={plain}", status=3).stderr
    lab.lbforge(*RESTORE, f"--file={plain}", "--use-local-state")
    assert_as_remembered(lab, "plain", beyond=seen)


def recurring_snapshots_reach_the_bucket_and_the_oldest_go(lab, s3):
    lab.set(BACKUPS, OFTEN | {"s3backupconfig": s3})
    lab.lbforge("up")
    ever = set()

    def two_of_many():
        listed = beside_s3(lab, "snapshot-list", "--s3")["snapshots"]
        ever.update(each["name"] for each in listed)
        return len(ever) > 3 and len(listed) == 2

    eventually(two_of_many)
    eventually(lambda: lab.sh("cp1", f"ls {DIRECTORY} | grep -c recurring-") == "2")
    eventually(lab.healthy)
    assert {name[-8:] for name in ever} == {json.loads(lab.state.read_text())["cluster_id"][:8]}
    kit = json.loads(lab.sh("cp1", "cat /etc/lbforge/lbforge-backup/live/kit.json"))
    assert all(member.startswith("YWdlLWVuY3J5cHRpb24") for member in kit["members"].values())


def new_hosts_need_only_the_archive_and_a_cluster_file(lab, s3, tmp_path):
    remember(lab, "saved")
    copy, key, ca = tmp_path / "copy.zip", tmp_path / "key.txt", tmp_path / "ca.crt"
    lab.sh("cp1", RAISE_ALARM)
    saved = beside_s3(lab, "snapshot-save", "--name=offsite", f"--file={copy}")
    assert "NOSPACE" in lab.sh("cp1", "docker exec etcd etcdctl alarm disarm")
    assert saved["places"][-1] == "s3://backups/clusters/a b/offsite.zip"
    lab.sh("cp1", f"rm {DIRECTORY}/offsite.zip")
    refusal = beside_s3(lab, "snapshot-save", "--name=offsite", status=3)["error"]
    assert refusal["details"] == ["s3://backups/clusters/a b/"]
    assert b"PRIVATE KEY" not in copy.read_bytes()
    assert "etcd.db.gz.age" in zipfile.ZipFile(copy).namelist()
    seen, kubeconfig = remember(lab, "later"), lab.kubeconfig.read_text()
    key.write_text(f"{IDENTITY}\n")
    ca.write_text(s3["custom_ca"])
    lab.state.unlink()
    lab.kubeconfig.unlink()
    with lab.edited() as document:
        document["nodes"] = [lab.spare]
        del document["services"]["etcd"]["backup_config"]
    restore = ["snapshot-restore", "--yes", "--name=offsite", "--s3", f"--s3-endpoint-ca={ca}"]
    restore += [f"--s3-endpoint={s3['endpoint']}", f"--folder={s3['folder']}"]
    restore += ["--bucket-name=backups", f"--access-key={s3['access_key']}"]
    secret = os.environ | {"AWS_SECRET_ACCESS_KEY": s3["secret_key"]}

    assert "--identity" in beside_s3(lab, *restore, env=secret, status=2)["error"]["hint"]
    restore += [f"--identity={key}", "--keep-access"]
    refusal = beside_s3(lab, *restore, env=secret, status=3)["error"]
    assert "already answers on" in refusal["details"][0]
    lab.lab("stop", "cp1")
    assert beside_s3(lab, *restore, env=secret)["dropped"] == ["cp1"]

    lab.kubeconfig.write_text(kubeconfig)
    assert_as_remembered(lab, "saved", beyond=seen)
    assert list(lab.nodes()) == ["cp2"]
    with deployed(lab, pod(lab, "web", SERVE_HOSTNAME), service("web")):
        fetch = ("exec", "web", "--", "wget", "-T5", "-qO-", "http://web.default.svc.cluster.local")
        assert eventually(lambda: lab.kubectl(*fetch)) == "web"
    lab.assert_settled()


def the_copy_leaves_the_originals_snapshots_in_the_bucket(lab, s3):
    def listed():
        return {each["name"] for each in beside_s3(lab, "snapshot-list", "--s3")["snapshots"]}

    with lab.reverted():
        lab.set(BACKUPS, {"interval_hours": 0.001, "retention": 1, "s3backupconfig": s3})
        assert "encrypt_to: none" in lab.lbforge("up", status=3).stderr
        originals, ever = listed(), set()
        assert len(originals) > 2
        lab.set(f"{BACKUPS}.encrypt_to", "none")
        lab.lbforge("up")

        def one_of_many():
            ever.update(own := listed() - originals)
            return len(ever) > 2 and len(own) == 1

        eventually(one_of_many)
        assert listed() > originals
        save = ("snapshot-save", "--force")
        assert (
            "did not write" in beside_s3(lab, *save, "--name=offsite", status=3)["error"]["message"]
        )
        for _ in range(2):
            assert beside_s3(lab, *save, "--name=drill")["places"][-1].endswith("/drill.zip")


@pytest.mark.long
def test_a_cluster_that_was_restored_in_place_still_expires_its_own_snapshots(lab, s3):
    lab.lbforge("etcd", "snapshot-save", "--name=in-place")
    lab.lbforge(*RESTORE, "--name=in-place")
    with lab.reverted():
        recurring_snapshots_reach_the_bucket_and_the_oldest_go(lab, s3)


@pytest.mark.spends_lab
def test_a_lost_cluster_comes_back_from_s3_on_another_host(lab, s3, tmp_path):
    recurring_snapshots_reach_the_bucket_and_the_oldest_go(lab, s3)
    new_hosts_need_only_the_archive_and_a_cluster_file(lab, s3, tmp_path)
    the_copy_leaves_the_originals_snapshots_in_the_bucket(lab, s3)
