import pytest
import yaml

from lbforge.config.parse.problems import key_text
from lbforge.config.parse.rke_keys import UNHONOURED
from lbforge.errors import InputError
from tests.unit.config.rke_keys import ALL_KEYS, file_with, leaves, something_like


def test_every_key_at_its_zero_reads_as_the_default(load):
    assert load(yaml.safe_dump(ALL_KEYS)).model_dump() == load("").model_dump()


@pytest.mark.parametrize(
    ("key", "zero"), [pytest.param(*leaf, id=key_text(leaf[0])) for leaf in leaves()]
)
def test_a_key_has_an_effect_or_is_reported(load, key, zero):
    value = something_like(zero)
    try:
        has_effect = load(file_with((key, value))).model_dump() != load("").model_dump()
    except InputError as error:
        complaints = "\n".join(error.details)
    else:
        advice = UNHONOURED.get(".".join(part for part in key[:-1] if part), {}).get(key[-1])
        assert has_effect or (advice and str(value).lower() in advice.same)
        return
    assert f": {key[0]}" in complaints
    assert "unknown key" not in complaints
