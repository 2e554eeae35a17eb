import pytest

from lbforge.plan.container import FILES_LABEL, HASH_LABEL
from lbforge.plan.diff import Action, Difference, diff_host, stale_directories
from lbforge.plan.hosts import plan_hosts
from lbforge.plan.masking import MASK, masked_argument
from tests.unit.plan.clusters import CONTROL, as_deployed, make_cluster, roles

CLUSTER = make_cluster()


def changes(cluster, observed):
    plans = plan_hosts(cluster)
    return [c for host in observed for c in diff_host(cluster, plans[host], observed[host])]


def only_change(cluster, seen):
    (change,) = changes(cluster, {"cp1": seen})
    return change


def path_of(seen, process, name):
    return f"{seen.containers[process]['Config']['Labels'][FILES_LABEL]}/{name}"


@pytest.fixture
def seen():
    return as_deployed(CLUSTER)["cp1"]


def test_a_deployed_cluster_has_no_changes():
    assert changes(make_cluster(), as_deployed(CLUSTER)) == []


def test_a_deleted_container_is_created(seen):
    del seen.containers["kube-proxy"]
    assert only_change(CLUSTER, seen).action is Action.CREATE


@pytest.mark.parametrize("status", ["exited", "paused", "created", "restarting"])
def test_a_container_that_does_not_run_is_started(seen, status):
    seen.containers["etcd"]["State"]["Status"] = status
    change = only_change(CLUSTER, seen)
    assert (change.action, change.running) == (Action.START, False)
    assert change.differences == (Difference("state", status, "running"),)


def test_a_stopped_container_of_an_old_spec_is_replaced_and_not_started(seen):
    seen.containers["etcd"]["State"]["Status"] = "exited"
    change = only_change(make_cluster(services={"etcd": {"version": "3.6.20"}}), seen)
    assert (change.action, change.running) == (Action.REPLACE, False)


def test_a_replacement_that_was_never_checked_is_confirmed(seen):
    seen.containers["kubelet-previous"] = seen.containers["kubelet"]
    assert only_change(CLUSTER, seen).action is Action.CONFIRM


@pytest.mark.parametrize(
    ("section", "key", "value", "field"),
    [
        ("Config", "Image", "other:1", "image"),
        ("Config", "Entrypoint", ["sleep"], "command"),
        ("HostConfig", "Memory", 1 << 20, "Memory"),
        ("HostConfig", "Privileged", True, "Privileged"),
        ("HostConfig", "RestartPolicy", {"Name": "no", "MaximumRetryCount": 0}, "RestartPolicy"),
        ("HostConfig", "Binds", None, "bind"),
    ],
)
def test_an_altered_container_is_replaced(seen, section, key, value, field):
    seen.containers["etcd"][section][key] = value
    change = only_change(CLUSTER, seen)
    assert change.action is Action.REPLACE
    assert [difference.field for difference in change.differences] == [field]


@pytest.mark.parametrize(
    ("setting", "difference"),
    [
        ({"extra_args": {"v": "4"}}, ("--v", None, "4")),
        ({"extra_args": {"client-cert-auth": "false"}}, ("--client-cert-auth", "true", "false")),
        ({"extra_args_array": {"x": ["a", "b"]}}, ("--x", None, "a b")),
        ({"extra_args": {"root-password": "hunter2"}}, ("--root-password", None, MASK)),
        ({"extra_env": ["TOKEN=hunter2"]}, ("env TOKEN", None, MASK)),
        ({"extra_binds": ["/srv/etcd/wal:/wal"]}, ("bind", None, "/srv/etcd/wal:/wal")),
    ],
)
def test_a_setting_shows_as_one_field_when_it_comes_and_when_it_goes(seen, setting, difference):
    field, before, after = difference
    changed = make_cluster(services={"etcd": setting})
    assert only_change(changed, seen).differences == (Difference(field, before, after),)
    undone = only_change(CLUSTER, as_deployed(changed)["cp1"])
    assert undone.differences == (Difference(field, after, before),)


def test_a_changed_file_shows_its_changed_lines_only(seen):
    change = only_change(make_cluster(services={"kubelet": {"fail_swap_on": True}}), seen)
    assert change.differences == (
        Difference("file config.json", '"failSwapOn": false,', '"failSwapOn": true,'),
    )


@pytest.mark.parametrize("name", ["server.key", "server.crt", "encryption.json"])
def test_an_altered_secret_is_drift_whose_content_is_not_shown(seen, name):
    seen.files[path_of(seen, "kube-apiserver", name)] = (b"altered", 0o600)
    assert only_change(CLUSTER, seen).differences == (Difference(f"file {name}", MASK, MASK),)


def test_a_missing_file_and_a_loosened_mode_are_drift(seen):
    key = path_of(seen, "etcd", "member.key")
    seen.files[key] = (seen.files[key][0], 0o644)
    del seen.files[path_of(seen, "etcd", "ca.crt")]
    missing, loosened = only_change(CLUSTER, seen).differences
    assert (missing.field, missing.before) == ("file ca.crt", None)
    assert loosened == Difference("file member.key mode", "0644", "0600")


@pytest.mark.parametrize("added", [["worker"], ["etcd"], CONTROL])
def test_a_change_of_membership_alters_no_container(added):
    grown = make_cluster(roles() | {"a-new-host": added})
    before, after = as_deployed(CLUSTER), as_deployed(grown)
    for host, seen in before.items():
        for name, container in seen.containers.items():
            labels = after[host].containers[name]["Config"]["Labels"]
            assert container["Config"]["Labels"][HASH_LABEL] == labels[HASH_LABEL], (host, name)
    assert not changes(grown, before)


def test_labels_and_taints_restart_nothing():
    node = {
        "role": ["worker"],
        "labels": {"a": "b"},
        "taints": [{"key": "k", "effect": "NoSchedule"}],
    }
    assert changes(make_cluster(roles() | {"w1": node}), as_deployed(CLUSTER)) == []


def test_a_kubernetes_patch_leaves_etcd_the_runtime_and_the_balancers_running():
    found = changes(make_cluster(kubernetes_version="v1.34.9"), as_deployed(CLUSTER))
    assert {change.process.name for change in found} == {
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
        "kubelet",
        "kube-proxy",
    }


def test_files_are_stale_once_no_container_mounts_them(seen):
    seen.containers["etcd-previous"] = {"Config": {"Labels": {FILES_LABEL: "etcd/kept"}}}
    for path in ("etcd/kept/key", "etcd/old/key", "unknown/old/key", "cluster-id"):
        seen.files[path] = (b"", 0o600)
    assert stale_directories(plan_hosts(CLUSTER)["cp1"], seen) == ["etcd/old"]


@pytest.mark.parametrize(
    ("argument", "shown"),
    [
        ("--oidc-client-secret=hunter2", f"--oidc-client-secret={MASK}"),
        ("--api-key=a=b", f"--api-key={MASK}"),
        ("--bearer-token=hunter2", f"--bearer-token={MASK}"),
        ("--proxy=https://me:hunter2@example.com/", f"--proxy=https://{MASK}@example.com/"),
        ("--kubelet-client-key=/etc/key", "--kubelet-client-key=/etc/key"),
        ("--initial-cluster-token=abc", "--initial-cluster-token=abc"),
        ("--use-service-account-credentials=true", "--use-service-account-credentials=true"),
        ("kubelet", "kubelet"),
    ],
)
def test_masking(argument, shown):
    assert masked_argument(argument) == shown
