from dataclasses import replace

import pytest

from lbforge.config.releases import DEFAULT_KUBERNETES, RELEASES, Versions, versions_for
from lbforge.errors import InputError, RefusedError
from lbforge.plan.container import VERSION_LABEL
from lbforge.plan.diff import Deployed
from lbforge.plan.versions import (
    check_containerd,
    check_etcd_flags,
    check_skew,
    choose_versions,
    etcd_path,
)
from tests.unit.plan.clusters import make_config

CONFIG = make_config()
PINNED = Versions("v1.33.1", "3.5.20", "1.11.0", "2.0.0", "1.2.0", "1.5.0")
NEWEST_3_5, NEWEST_3_6 = RELEASES[33].etcd, RELEASES[34].etcd


def test_a_new_cluster_gets_the_default_and_its_companions():
    expected = versions_for(DEFAULT_KUBERNETES, "upstream")
    assert choose_versions(CONFIG, None, refresh=False) == expected


@pytest.mark.parametrize("settings", [{}, {"kubernetes_version": "v1.33.1"}])
def test_pinned_versions_outlive_newer_defaults(settings):
    assert choose_versions(make_config(**settings), PINNED, refresh=False) == PINNED


def test_a_refresh_moves_the_companions_but_not_kubernetes():
    expected = versions_for("v1.33.1", "upstream", NEWEST_3_5)
    assert choose_versions(CONFIG, PINNED, refresh=True) == expected


@pytest.mark.parametrize(("refresh", "etcd"), [(False, "3.5.20"), (True, NEWEST_3_5)])
def test_a_kubernetes_upgrade_keeps_the_etcd_minor(refresh, etcd):
    chosen = choose_versions(make_config(kubernetes_version="v1.34.3"), PINNED, refresh=refresh)
    assert chosen == versions_for("v1.34.3", "upstream", etcd)


def test_a_refresh_never_takes_etcd_back():
    assert choose_versions(CONFIG, replace(PINNED, etcd="3.5.99"), refresh=True).etcd == "3.5.99"


def test_the_file_can_move_etcd_alone():
    config = make_config(services={"etcd": {"version": "3.6.14"}})
    assert choose_versions(config, PINNED, refresh=False) == replace(PINNED, etcd="3.6.14")


def running(versions):
    labelled = {name: {"Config": {"Labels": {VERSION_LABEL: v}}} for name, v in versions.items()}
    return {"cp1": Deployed(labelled)}


@pytest.mark.parametrize(
    ("versions", "target"),
    [
        ({"kube-apiserver": "v1.33.4", "kube-scheduler": "v1.33.4"}, "v1.34.3"),
        ({"kube-apiserver": "v1.34.3"}, "v1.34.1"),
        ({"kube-apiserver": "v1.34.3", "kubelet": "v1.32.3"}, "v1.35.0"),
        # The new one never proved itself, so going back is open.
        ({"kube-apiserver": "v1.34.3", "kube-apiserver-previous": "v1.33.4"}, "v1.33.4"),
        ({}, "v1.34.3"),
    ],
)
def test_allowed_skew(versions, target):
    assert check_skew(CONFIG, target, running(versions), "v1.33.4") is None


@pytest.mark.parametrize(
    ("versions", "target", "complaint"),
    [
        ({"kube-apiserver": "v1.32.3"}, "v1.34.3", "kube-apiserver v1.32.3.*skip a minor"),
        ({"kube-apiserver": "v1.34.3"}, "v1.33.4", "cannot go back"),
        ({"kube-apiserver": "v1.34.3", "kube-scheduler": "v1.33.4"}, "v1.35.0", "kube-scheduler"),
        ({"kube-apiserver": "v1.35.0", "kubelet": "v1.32.3"}, "v1.36.0", "kubelet v1.32.3"),
        ({"kube-apiserver": "v1.35.0", "kube-proxy": "v1.32.3"}, "v1.36.0", "kube-proxy"),
        ({}, "v1.35.0", "the cluster runs kube-apiserver v1.33.4"),
    ],
)
def test_refused_skew(versions, target, complaint):
    with pytest.raises(RefusedError, match=complaint):
        check_skew(CONFIG, target, running(versions), "v1.33.4")


@pytest.mark.parametrize(
    ("members", "target", "detour"),
    [
        ([], "3.7.1", []),
        (["3.5.16"], "3.5.33", []),
        (["3.5.31"], "3.6.14", [NEWEST_3_5]),
        (["3.5.32"], "3.6.14", []),
        (["3.5.33", "3.5.9"], "3.6.14", [NEWEST_3_5]),
        (["3.6.14", "3.5.33"], "3.6.14", []),
        (["3.6.10"], "3.7.1", [NEWEST_3_6]),
        (["3.6.11"], "3.7.1", []),
    ],
)
def test_etcd_goes_through_the_patch_that_the_next_minor_needs(members, target, detour):
    assert etcd_path(CONFIG, target, members) == [*detour, target]


@pytest.mark.parametrize(
    ("members", "target", "complaint"),
    [
        (["3.5.33"], "3.7.1", "skip a minor"),
        (["3.6.14", "3.5.33"], "3.7.1", "skip a minor"),
        (["3.6.14", "3.5.33"], "3.5.33", "cannot go back"),
    ],
)
def test_etcd_skips_no_minor_and_goes_back_none(members, target, complaint):
    with pytest.raises(RefusedError, match=complaint):
        etcd_path(CONFIG, target, members)


def test_the_file_can_move_one_companion_alone():
    config = make_config(images={"versions": {"runc": "1.2.9"}})
    assert choose_versions(config, PINNED, refresh=False) == replace(PINNED, runc="1.2.9")
    assert choose_versions(config, PINNED, refresh=True).runc == "1.2.9"


def test_a_fix_that_the_file_no_longer_names_outlives_an_upgrade():
    ahead = replace(PINNED, containerd="2.3.99", traefik="3.7.99")
    chosen = choose_versions(make_config(kubernetes_version="v1.34"), ahead, refresh=True)
    assert (chosen.containerd, chosen.traefik) == ("2.3.99", "3.7.99")


@pytest.mark.parametrize(
    ("pinned", "refresh", "expected"),
    [
        ("v1.33.1", False, "v1.33.1"),
        ("v1.33.1", True, RELEASES[33].newest),
        ("v1.33.99", True, "v1.33.99"),
        ("v1.32.3", False, RELEASES[33].newest),
    ],
)
def test_a_bare_minor_takes_a_newer_patch_only_in_an_upgrade(pinned, refresh, expected):
    config, pinned = make_config(kubernetes_version="v1.33"), replace(PINNED, kubernetes=pinned)
    assert choose_versions(config, pinned, refresh=refresh).kubernetes == expected


def test_containerd_goes_back_within_its_major_only():
    check_containerd(CONFIG, "2.1.9", running({"lbforge-containerd": "2.3.7"}))
    with pytest.raises(RefusedError, match="would kill its pods"):
        check_containerd(CONFIG, "1.7.24", running({"lbforge-containerd": "2.1.9"}))


def test_etcds_flags_are_checked_against_the_version_that_the_state_pins():
    config = make_config(services={"etcd": {"extra_args": {"log-format": "json"}}})
    check_etcd_flags(config, "3.6.14")
    with pytest.raises(InputError, match=r"extra_args\.log-format: etcd 3\.5\.20 does not have"):
        check_etcd_flags(config, PINNED.etcd)
