from copy import deepcopy

import pytest

from lbforge.agent.election import Election
from lbforge.kube.client import ApiError, ApiUnavailableError


class Leases:
    """One Lease, with the API's rule on versions, and the clock."""

    def __init__(self):
        self.lease, self.now, self.down = None, 0.0, False
        self.after_read = lambda: None

    def find(self, path):
        if self.down:
            raise ApiUnavailableError("down")
        found, rival, self.after_read = deepcopy(self.lease), self.after_read, lambda: None
        rival()
        return found

    def create(self, path, body):
        if self.lease:
            raise ApiError("exists", status=409)
        self.lease = {"metadata": {"resourceVersion": 1}, "spec": body["spec"]}

    def patch(self, path, body):
        if body["metadata"] != self.lease["metadata"]:
            raise ApiError("conflict", status=409)
        self.lease["metadata"]["resourceVersion"] += 1
        self.lease["spec"] |= body["spec"]


@pytest.fixture
def api():
    return Leases()


@pytest.fixture
def rivals(api):
    a, b = (Election(api, "kube-system", "x", name, 15, lambda: api.now) for name in "ab")
    a.campaign()
    b.campaign()
    return a, b


def leading(rivals):
    return [rival.is_leader() for rival in rivals]


def test_a_leader_that_renews_stays(api, rivals):
    for api.now in range(5, 60, 5):
        for rival in rivals:
            rival.campaign()
        assert leading(rivals) == [True, False]


def test_a_leader_stands_down_before_it_is_replaced_and_can_win_again(api, rivals):
    a, b = rivals
    elected = []
    a.subscribe(lambda: elected.append(api.now))
    api.down, api.now = True, 9
    a.campaign()
    assert a.is_leader()
    api.down, api.now = False, 14
    b.campaign()
    assert leading(rivals) == [False, False]
    api.now = 15
    b.campaign()
    a.campaign()
    assert leading(rivals) == [False, True]
    api.now = 30
    a.campaign()
    assert (leading(rivals), elected) == ([True, False], [30])
    assert api.lease["spec"]["leaseTransitions"] == 2


def test_of_two_that_try_at_once_only_one_wins(api, rivals):
    a, b = rivals
    api.now, api.after_read = 15, a.campaign
    b.campaign()
    assert leading(rivals) == [True, False]


def test_a_deleted_lease_is_not_free_while_its_holder_may_still_lead(api, rivals):
    a, b = rivals
    api.lease, api.now = None, 5
    b.campaign()
    assert (api.lease, leading(rivals)) == (None, [True, False])
    a.campaign()
    assert api.lease["spec"]["holderIdentity"] == "a"
