import pytest

from lbforge.config.releases import etcd_flags, traits_of, untested_notice, versions_for
from lbforge.errors import InputError


def test_only_whole_combinations_count_as_tested():
    assert untested_notice(versions_for(None, "conda-forge")) is None
    assert "but not together with etcd 3.6" in untested_notice(versions_for(None, "upstream"))
    assert "etcd 3.5.33" in untested_notice(versions_for(None, "conda-forge", "3.5.33"))
    assert "not been run with Kubernetes v1.36.0" in untested_notice(
        versions_for("v1.36.0", "upstream")
    )


def test_a_removed_flag_stays_removed():
    gone = [
        "pod-infra-container-image" in traits_of(f"v1.{minor}.0").removed_flags["kubelet"]
        for minor in (34, 35, 37)
    ]
    assert gone == [False, True, True]


@pytest.mark.parametrize("version", ["v1.31.9", "v1.38.0", "latest"])
def test_an_unknown_release_is_refused(version):
    with pytest.raises(InputError, match=version):
        versions_for(version, "upstream")


def test_only_etcd_3_5_gets_experimental_flags():
    assert "experimental-initial-corrupt-check" in etcd_flags("3.5.16")
    assert not any(flag.startswith("experimental") for flag in etcd_flags("3.7.1"))
