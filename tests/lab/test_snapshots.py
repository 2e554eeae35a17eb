"""Three members dwindle to one, which is lost too. The cluster comes back on cp4, from S3."""

import json
import os
import zipfile

import pyrage
import pytest

from tests.lab.harness import LBFORGE, eventually, is_ready, replaced, started_lab
from tests.lab.snapshots import assert_as_remembered, newest, remember, s3_server
from tests.lab.workloads import SERVE_HOSTNAME, deployed, manifest, pod, service

pytestmark = pytest.mark.long

DIRECTORY = "/var/backups/lbforge"
RESTORE = ("etcd", "snapshot-restore", "--yes")
BACKUPS = "services.etcd.backup_config"
IDENTITY = pyrage.x25519.Identity.generate()
RAISE_ALARM = """cd /etc/lbforge/etcd/*
    curl -fsS --cacert ca.crt --cert member.crt --key member.key \\
        https://127.0.0.1:2379/v3/maintenance/alarm \\
        -d '{"action": "ACTIVATE", "memberID": "1", "alarm": "NOSPACE"}'"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    shape = ("--control-planes=4", "--workers=0")
    with started_lab(tmp_path_factory.mktemp("snapshots"), *shape) as lab:
        with lab.edited() as document:
            lab.spare = document["nodes"].pop()
        lab.set("services.etcd.extra_args", {"quota-backend-bytes": 16 << 20})
        lab.sh("cp1", f"mkdir -p {DIRECTORY}; mount -t tmpfs -o size=300m none {DIRECTORY}")
        lab.lbforge("up")
        yield lab


@pytest.fixture(scope="module")
def s3(lab, tmp_path_factory):
    with s3_server(lab, tmp_path_factory.mktemp("s3")) as settings:
        yield settings


def beside_s3(lab, *arguments, **options):
    command = [*LBFORGE, "etcd", *arguments, f"--config={lab.config}", "--output=json"]
    return json.loads(lab.lab("exec", "--", *command, **options).stdout)


def test_a_killed_restore_blocks_up_and_is_finished_by_another(lab):
    eventually(lambda: lab.get("serviceaccount", "default"))
    lab.apply(pod(lab, "steady", node="cp2"))
    eventually(lambda: is_ready(lab.get("pod/steady")))
    process = lab.sh("cp2", "pgrep -f '[s]leep 1d'")
    remember(lab, "saved")
    assert len(lab.json("etcd", "snapshot-save", "--name=first")["places"]) == 3
    seen = remember(lab, "later")
    lab.sh("cp1", "truncate --size=-100 /var/backups/lbforge/first.zip")

    lab.kill_at("setting the old data aside", *RESTORE, "--name=first")
    assert "was interrupted" in lab.lbforge("up", status=3).stderr
    lab.kill_at("Starting etcd", *RESTORE, "--name=first")
    again = lab.lbforge(*RESTORE, "--name=first", "--output=json")
    assert "passed over the copy on cp1" in again.stderr
    old_data = json.loads(again.stdout)["old_data"]

    assert_as_remembered(lab, "saved", beyond=seen)
    assert lab.sh("cp2", "pgrep -f '[s]leep 1d'") == process
    for host in ("cp1", "cp2", "cp3"):
        assert lab.sh(host, "ls -d /var/lib/etcd/before-restore-*") == old_data
        lab.sh(host, f"grep -q at-later {old_data}/member/snap/db")
    assert [member["healthy"] for member in lab.json("status")["etcd"]["members"]] == [True] * 3


def test_defrag_takes_the_leader_last(lab):
    leader = next(m["host"] for m in lab.json("status")["etcd"]["members"] if m["leader"])
    done = [member["host"] for member in lab.json("etcd", "defrag")["members"]]
    assert (sorted(done), done[-1]) == (["cp1", "cp2", "cp3"], leader)


def test_the_last_member_of_three_carries_on_from_its_own_data(lab):
    seen = remember(lab, "last")
    eventually(lambda: lab.sh("cp1", "grep -c at-last /var/lib/etcd/member/snap/db"))
    lab.lab("stop", "cp2", "cp3")
    with lab.edited() as document:
        del document["nodes"][1:]
    assert "no quorum" in lab.lbforge("etcd", "snapshot-save", "--name=last").stderr
    assert lab.json(*RESTORE, "--name=last")["dropped"] == ["cp2", "cp3"]
    assert_as_remembered(lab, "last", beyond=seen)
    assert list(lab.nodes()) == ["cp1"]


def test_a_full_disk_costs_no_older_snapshot_and_shows_in_status(lab):
    lab.lbforge("etcd", "snapshot-save", "--name=good")
    before = lab.sh("cp1", f"cd {DIRECTORY}; ls -A; sha256sum *.zip")
    lab.sh("cp1", f"cat /dev/zero >{DIRECTORY}/filler || :; truncate -s -64K {DIRECTORY}/filler")
    try:
        failed = lab.lbforge("etcd", "snapshot-save", "--name=good", "--force", status=1)
        assert "the disk is full" in failed.stderr
        lab.set(BACKUPS, {"interval_hours": 0.001, "retention": 1})
        lab.lbforge("up")
        eventually(lambda: "the disk is full" in lab.lbforge("status", status=1).stdout)
        assert lab.sh("cp1", f"cd {DIRECTORY}; ls -A | grep -v filler; sha256sum *.zip") == before
    finally:
        lab.sh("cp1", f"rm {DIRECTORY}/filler")
    eventually(lambda: newest(lab)["name"].startswith("recurring-"))


def test_a_bucket_that_refuses_shows_in_status_and_holds_up_no_rollout(lab, s3):
    before = lab.all_containers()
    settings = {"encrypt_to": str(IDENTITY.to_public()), "interval_hours": 0.001, "retention": 2}
    lab.set(BACKUPS, settings | {"s3backupconfig": s3 | {"secret_key": "mistyped"}})
    assert "mistyped" not in lab.lbforge("plan").stdout
    lab.lbforge("up")
    eventually(lambda: "SignatureDoesNotMatch" in lab.lbforge("status", status=1).stdout)
    assert "before-rollout-" in lab.lbforge("restart", "--service=kubeproxy").stderr
    assert replaced(before, lab.all_containers()) == {("cp1", "kube-proxy")}


def test_recurring_snapshots_reach_the_bucket_and_the_oldest_go(lab, s3):
    lab.set(f"{BACKUPS}.s3backupconfig", s3)
    lab.lbforge("up")
    ever = set()

    def two_of_many():
        listed = beside_s3(lab, "snapshot-list", "--s3")["snapshots"]
        ever.update(each["name"] for each in listed)
        return len(ever) > 3 and len(listed) == 2

    eventually(two_of_many)
    eventually(lambda: lab.sh("cp1", f"ls {DIRECTORY} | grep -c recurring-") == "2")
    eventually(lab.healthy)
    # The restores so far were in place, so it still expires what it wrote before them.
    assert {name[-8:] for name in ever} == {json.loads(lab.state.read_text())["cluster_id"][:8]}
    kit = json.loads(lab.sh("cp1", "cat /etc/lbforge/lbforge-backup/live/kit.json"))
    assert all(member.startswith("YWdlLWVuY3J5cHRpb24") for member in kit["members"].values())


def test_new_hosts_need_only_the_archive_and_a_cluster_file(lab, s3, tmp_path):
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
    assert list(lab.nodes()) == ["cp4"]
    with deployed(lab, pod(lab, "web", SERVE_HOSTNAME), service("web")):
        fetch = ("exec", "web", "--", "wget", "-T5", "-qO-", "http://web.default.svc.cluster.local")
        assert eventually(lambda: lab.kubectl(*fetch)) == "web"
    lab.assert_settled()


def test_a_copy_on_other_hosts_leaves_the_originals_snapshots_in_the_bucket(lab, s3):
    def listed():
        return {each["name"] for each in beside_s3(lab, "snapshot-list", "--s3")["snapshots"]}

    with lab.config_restored():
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
    lab.lbforge("up")


def test_defrag_makes_a_full_etcd_writable_again(lab):
    for _ in range(60):
        ballast = manifest("v1", "ConfigMap", "ballast", data={"x": os.urandom(450_000).hex()})
        apply = ("kubectl", "apply", "--server-side", "--filename=-")
        written = lab.lab("exec", "--", *apply, input=json.dumps(ballast), status=None)
        if written.returncode:
            break
    assert "database space exceeded" in written.stderr
    assert "NOSPACE" in lab.lbforge("status", status=1).stdout
    (member,) = lab.json("etcd", "defrag")["members"]
    assert member["bytes_after"] < member["bytes_before"] / 2
    lab.kubectl("delete", "configmap/ballast")
    eventually(lab.healthy)
