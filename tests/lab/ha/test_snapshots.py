"""A server becomes a plain worker. It keeps its audit log, and none of the cluster's keys."""

DIRECTORY = "/var/backups/lbforge"
SAVE = ("etcd", "snapshot-save", "--name=rare")


def test_a_former_server_keeps_no_keys_and_no_snapshot_is_lost(lab):
    lab.lbforge(*SAVE)
    saved = lab.sh("cp3", f"cd {DIRECTORY}; sha256sum rare.zip; stat -c '%Y %a' rare.zip")
    assert "pass --force" in lab.lbforge(*SAVE, status=3).stderr
    for host in ("cp1", "cp2"):
        lab.sh(host, f"rm {DIRECTORY}/rare.zip")
    lab.sh("cp3", "cd /var/lib/etcd; mkdir -p before-restore-1/member/snap")

    with lab.reverted():
        with lab.edited() as document:
            document["nodes"][2]["role"] = ["worker"]
        lab.lbforge("up", "--yes")
        assert lab.json("plan", "--check")["changes"] == []

        assert (
            lab.sh("cp1", f"cd {DIRECTORY}; sha256sum rare.zip; stat -c '%Y %a' rare.zip") == saved
        )
        lab.sh("cp1", "cd /var/lib/etcd; ls before-restore-1/member/snap; rm -r before-restore-1")
        assert (
            lab.sh("cp3", "find /var/backups /var/lib/etcd -path '*lbforge*' -o -path '*etcd/*'")
            == ""
        )
        servers = "ls /etc/lbforge | grep -E 'etcd|backup|apiserver|controller|scheduler' || :"
        assert lab.sh("cp3", servers) == ""
        lab.sh("cp3", "test ! -s /etc/lbforge/state.json.gz; ls /var/log/kube-audit/*")
