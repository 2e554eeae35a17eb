import pytest

from lbforge.kube.admission import admission_hint
from lbforge.kube.client import ApiError

DEAD = 'Internal error occurred: failed calling webhook "check.example.com": no endpoints'


def items(path):
    ours = {"metadata": {"name": "guard"}, "webhooks": [{"name": "check.example.com"}]}
    other = {"metadata": {"name": "other"}, "webhooks": [{"name": "other.example.com"}]}
    return [other, ours] if "/validating" in path else [{"metadata": {"name": "empty"}}]


@pytest.mark.parametrize(
    ("message", "command"),
    [
        (DEAD, "validatingwebhookconfiguration/guard"),
        (
            'admission webhook "check.example.com" denied the request: no',
            "validatingwebhookconfiguration/guard",
        ),
        (
            "ValidatingAdmissionPolicy 'frozen' with binding 'all' denied request: no",
            "validatingadmissionpolicybinding all",
        ),
    ],
)
def test_the_hint_ends_with_the_command_that_removes_the_obstacle(message, command):
    assert admission_hint(message, items).endswith(f": kubectl delete {command}")


def test_one_who_may_not_list_the_webhooks_is_told_where_to_look():
    def forbidden(path):
        raise ApiError("forbidden", status=403)

    assert "kubectl get mutatingwebhookconfiguration," in admission_hint(DEAD, forbidden)


def test_another_refusal_gets_none():
    assert admission_hint('services "web" is invalid', items) == ""
