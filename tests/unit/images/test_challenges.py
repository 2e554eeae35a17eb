import pytest

from lbforge.images.challenges import challenges_in

BEARER = {"realm": "https://a/token?x=1", "scope": "repository:a/b:pull,push"}
WRITTEN = 'Bearer realm="https://a/token?x=1",scope="repository:a/b:pull,push"'


@pytest.mark.parametrize(
    "header",
    [
        WRITTEN,
        f'Basic realm="other", {WRITTEN}',
        f'{WRITTEN}, Basic realm="other", charset="UTF-8"',
        f'{WRITTEN}, Bearer realm="second"',
        f"Negotiate, NTLM YWJj==, {WRITTEN}",
        rf'Basic realm="say \"a, Bearer realm=b\"",, {WRITTEN}',
        'BEARER  Realm = https://a/token?x=1 , SCOPE="repository:a/b:pull\\,push"',
    ],
)
def test_a_challenge_keeps_its_own_parameters(header):
    assert challenges_in(header)["bearer"] == BEARER


def test_a_scheme_needs_no_parameters():
    assert challenges_in("Negotiate, Basic") == {"negotiate": {}, "basic": {}}
    assert challenges_in("") == {}
