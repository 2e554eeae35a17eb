"""A value with an error makes no check of other keys fail, or report a second error."""

from copy import deepcopy
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
import yaml

from lbforge.config.parse.problems import key_text

Dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
FILE = yaml.safe_load(Path(__file__).with_name("cross-checked.yml").read_text())


def keys_in(value, at=()):
    if isinstance(value, dict | list):
        for part, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*at, part)
            yield from keys_in(item, (*at, part))


def test_the_file_is_valid(load):
    assert len(load(yaml.safe_dump(FILE)).nodes) == 2


@pytest.mark.parametrize("block", FILE)
def test_one_invalid_value_is_one_error(errors, block):
    for key in [(block,), *keys_in(FILE[block], (block,))]:
        if key[-2:] == ("configuration", "a"):  # A plugin's settings may be anything.
            continue
        spoilt = deepcopy(FILE)
        reduce(getitem, key[:-1], spoilt)[key[-1]] = [["x"]]
        (error,) = errors(yaml.dump(spoilt, Dumper=Dumper))
        assert f": {key_text(key)}" in error
