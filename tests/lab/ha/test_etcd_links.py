"""Two followers that cannot reach each other. Each is healthy, until one of them leads."""

from tests.lab.etcd_faults import assert_nothing_restarts_across_followers


def test_status_names_a_broken_link_and_nothing_restarts_across_it(lab):
    assert_nothing_restarts_across_followers(lab)
