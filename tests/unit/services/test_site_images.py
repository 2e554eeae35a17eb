"""What registries, a proxy and other people's images make of the hosts' processes."""

import base64
import json
import subprocess
from datetime import UTC, datetime

import pytest

from lbforge.backup.layout import SCHEDULE_FILE
from lbforge.backup.schedule import Schedule
from lbforge.errors import RefusedError
from lbforge.pki.certificates import new_authority
from lbforge.plan.container import container_body
from lbforge.plan.diff import Action, diff_host
from lbforge.plan.hosts import plan_hosts
from lbforge.plan.versions import etcd_path
from lbforge.services.addons import coredns, metrics_server
from lbforge.services.parts.proxy import proxy_for
from lbforge.services.system_images import pod_images
from tests.unit.plan.clusters import as_deployed, make_cluster, make_config, processes, roles

CONTAINERD = "lbforge-containerd"
PASSWORD = "hunter2 '\"$(x)@é"
CA = new_authority("CA", datetime.now(UTC)).certificate
SITE = {
    "private_registries": [
        {"user": "u", "password": PASSWORD, "mirrors": ["m.example/hub", "http://n.example:81"]},
        {"url": "m.example", "custom_ca": CA},
    ],
    "proxy": {"url": "p.example:3128", "user": "u", "password": PASSWORD, "no_proxy": ".corp"},
}


def changes(before, after):
    observed, plans = as_deployed(before), plan_hosts(after)
    return [change for name in observed for change in diff_host(after, plans[name], observed[name])]


def test_no_password_shows_when_it_comes_changes_or_goes():
    other = json.loads(json.dumps(SITE).replace("hunter2", "hunter3"))
    plain, site = make_cluster(), make_cluster(**SITE)
    bare = make_cluster(private_registries=[{"url": "m.example"}])
    for before, after in (
        (plain, site),
        (site, make_cluster(**other)),
        (site, plain),
        (site, bare),
    ):
        found = changes(before, after)
        assert {change.process.name for change in found} == {CONTAINERD}
        shown = str([change.differences for change in found])
        shown += json.dumps(container_body(after, after.members[0], found[0].process))
        assert "hunter" not in shown
        assert base64.b64encode(b"u:hunter").decode()[:8] not in shown


def test_the_launcher_gives_containerd_the_proxy_and_what_to_spare_it(tmp_path):
    cluster = make_cluster(**SITE, control_plane_endpoint={"host": "192.0.2.99"})
    process = processes(cluster)[CONTAINERD]
    (tmp_path / "launcher").write_text(process.files["with-proxy"].content)
    command = ["sh", tmp_path / "launcher", *process.command[1:3], "env"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    given = dict(line.partition("=")[::2] for line in printed.splitlines())
    url = "http://u:hunter2%20%27%22%24%28x%29%40%C3%A9@p.example:3128"
    assert given["HTTP_PROXY"] == given["HTTPS_PROXY"] == url
    assert set(given["NO_PROXY"].split(",")) >= {
        *("localhost", "127.0.0.0/8", "10.42.0.0/16", "10.43.0.0/16", ".svc", ".cluster.local"),
        *(".corp", "192.0.2.1", "192.0.2.5", "192.0.2.99"),
    }


def test_a_new_host_restarts_nothing_behind_a_proxy():
    found = changes(make_cluster(roles(3, 2), **SITE), make_cluster(roles(3, 3), **SITE))
    assert [change for change in found if change.action is not Action.RELOAD] == []


def test_the_workstations_proxy_never_reaches_the_hosts(monkeypatch):
    before = processes(make_cluster())
    monkeypatch.setenv("HTTPS_PROXY", "http://p.example:3128")
    assert processes(make_cluster()) == before


@pytest.mark.parametrize(
    ("url", "direct"),
    [
        ("https://s3.amazonaws.com", False),
        ("https://minio.corp:9000", True),
        ("https://corp", False),
        ("https://notcorp", False),
        ("https://a.example", True),
        ("https://s3.a.example", True),
        ("http://a.example", False),
        ("http://10.43.1.1:9000", True),
        ("http://192.0.2.2:9000", True),
        ("http://192.0.2.200:9000", False),
    ],
)
def test_s3_follows_the_same_exemptions(url, direct):
    cluster = make_cluster(proxy={"url": "p.example:3128", "no_proxy": ".corp,a.example:443"})
    assert proxy_for(cluster, url) == (None if direct else "http://p.example:3128")


def test_the_hosts_reach_the_bucket_through_the_proxy():
    s3 = {"bucket_name": "b", "access_key": "a", "secret_key": "s"}
    services = {"etcd": {"backup_config": {"encrypt_to": "none", "s3backupconfig": s3}}}
    plain, proxied = (
        Schedule.load(json.loads(found["lbforge-backup"].live_files[SCHEDULE_FILE].content)).bucket
        for found in (processes(make_cluster(services=services, **site)) for site in ({}, SITE))
    )
    assert proxied.proxy.endswith("@p.example:3128")
    assert (plain.name, plain.proxy) == ("b", None)


def test_named_images_replace_lbforges_but_for_the_kubelet():
    named = {"kubernetes": "all:1", "kube-scheduler": "one:1", "coredns": "dns:1"}
    cluster = make_cluster(system_images=named | {"pod_infra_container": "pause:3"})
    planned = processes(cluster)
    assert {name: p.image for name, p in planned.items() if p.user} == {
        "kube-apiserver": "all:1",
        "kube-controller-manager": "all:1",
        "kube-scheduler": "one:1",
        "kube-proxy": "all:1",
    }
    assert 'sandbox_image = "pause:3"' in planned[CONTAINERD].files["config.toml"].content
    (container,) = coredns.objects(cluster)[-1]["spec"]["template"]["spec"]["containers"]
    assert (container["image"], container["imagePullPolicy"]) == ("dns:1", "IfNotPresent")


def test_a_new_version_under_an_unchanged_tag_is_still_a_change():
    before, after = (
        make_cluster(system_images={"kubernetes": "k:stable"}, kubernetes_version=version)
        for version in ("v1.34.2", "v1.34.3")
    )
    assert "kube-apiserver" in {change.process.name for change in changes(before, after)}


def test_lbforge_takes_no_detour_through_an_etcd_that_the_file_does_not_name():
    config = make_config(system_images={"etcd": "etcd:3.6.4-0"})
    with pytest.raises(RefusedError, match=r"(?s)needs 3\.5\.32.*tags in system_images"):
        etcd_path(config, config.services.etcd.version, ["3.5.21"])
    assert etcd_path(config, config.services.etcd.version, ["3.5.33"]) == ["3.6.4"]


def test_the_default_registry_prefixes_metrics_server_unless_the_file_names_it():
    site = {
        "monitoring": {"provider": "metrics-server"},
        "private_registries": [{"url": "r.example/team", "is_default": True}],
    }
    ((used, origin),) = pod_images(make_config(**site)).items()
    assert used == origin.replace("registry.k8s.io/", "r.example/team/") != origin
    named = make_config(**site, system_images={"metrics_server": "m:1"})
    assert pod_images(named) == {"m:1": "m:1"}
    assert '"image": "m:1"' in json.dumps(metrics_server.objects(named))
