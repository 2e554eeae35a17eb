"""What each key means, from the docstring under its field.

pydantic can read these too, but only on import, which would slow the start of every command.
"""

import ast
import inspect
from functools import cache
from itertools import pairwise

from lbforge.config.parse.section import Section


@cache
def descriptions(section: type[Section]) -> dict[str, str]:
    """By the key as the file spells it. A field with no docstring is left out."""
    texts: dict[str, str | None] = {}
    for owner in reversed(section.__mro__):
        if issubclass(owner, Section):
            texts |= dict.fromkeys(inspect.get_annotations(owner)) | _docstrings(owner)
    fields = section.model_fields
    return {f.alias or name: text for name, f in fields.items() if (text := texts.get(name))}


@cache
def _docstrings(section: type[Section]) -> dict[str, str]:
    definition = ast.parse(inspect.getsource(section)).body[0]
    assert isinstance(definition, ast.ClassDef)
    found = {}
    for statements in pairwise(definition.body):
        match statements:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                found[name] = inspect.cleandoc(text)
    return found
