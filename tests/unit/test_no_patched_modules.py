"""Unit tests pass collaborators in. A patch skips real code, and breaks when that moves."""

import ast
from pathlib import Path

import pytest

PATCHERS = (
    "setattr",
    "delattr",
    "setitem",
    "patch",
    "patch.object",
    "patch.dict",
    "patch.multiple",
)


def patches_in(source):
    """The lines that replace something in a module or a class of lbforge."""
    nodes, ours = list(ast.walk(ast.parse(source))), {"lbforge"}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith("lbforge"):
            ours |= {alias.asname or alias.name for alias in node.names}
        elif isinstance(node, ast.Import):
            ours |= {alias.asname for alias in node.names if alias.name.startswith("lbforge")}

    def is_ours(target):
        match target:
            case ast.Name(id=name):
                return name in ours
            case ast.Constant(value=str(path)):
                return path.startswith("lbforge.")
            case ast.JoinedStr(values=[first, *_]):
                return is_ours(first)
            case ast.Attribute(value=inner) | ast.FormattedValue(value=inner):
                return is_ours(inner)
        return False

    def is_patch(node):
        match node:
            case ast.Call(func=function, args=[target, *_]) if is_ours(target):
                name = ast.unparse(function)
                # An API client has a `patch` too, which takes our constants for paths.
                is_verb = name.endswith(".patch") and not name.endswith("mock.patch")
                return f".{name}".endswith(tuple(f".{each}" for each in PATCHERS)) and not is_verb
            case ast.Attribute(ctx=ast.Store() | ast.Del()):
                return is_ours(node)
        return False

    return [node.lineno for node in nodes if is_patch(node)]


def test_no_unit_test_patches_lbforge():
    paths = sorted(Path(__file__).parent.rglob("*.py"))
    assert [f"{path}:{line}" for path in paths for line in patches_in(path.read_text())] == []


@pytest.mark.parametrize(
    ("line", "is_found"),
    [
        ('monkeypatch.setattr("lbforge.waiting.wait_until", None)', True),
        ('monkeypatch.setattr(f"lbforge.{module}.now", None)', True),
        ('monkeypatch.setattr(f"{peers.__name__}.PORT", 1)', True),
        ('patched.setattr(peers.containers, "remove", None)', True),
        ('mock.patch("lbforge.images.peers.PORT")', True),
        ('patch.object(peers, "PORT")', True),
        ("peers.PORT = 1", True),
        ('monkeypatch.setattr("os.fsync", None)', False),
        ("client.patch(peers.PATH, {})", False),
    ],
)
def test_each_spelling_is_found(line, is_found):
    assert patches_in(f"from lbforge.images import peers\n{line}") == [2] * is_found
