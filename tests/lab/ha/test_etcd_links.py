"""Two followers that cannot reach each other. Each is healthy, until one of them leads."""

from tests.lab.etcd_faults import assert_refused_across, dropping, leader_and_followers


def test_nothing_restarts_across_a_broken_link(lab):
    _, first, second = leader_and_followers(lab)
    with dropping(lab, first, second, "--protocol tcp"):
        assert_refused_across(lab, (first, second), "restart", "--service=etcd")
