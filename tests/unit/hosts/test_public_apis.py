"""A library may change its private names in any release. Ruff's SLF001 misses those on `self`."""

import ast
import importlib
import inspect
import pkgutil
import re
import textwrap

import pytest

LIBRARIES = ("paramiko", "docker", "urllib3", "requests", "kubernetes")
PACKAGES = ("lbforge.hosts", "lbforge.images", "lbforge.phases.endpoint.management")


def private_names(node):
    """The methods that it defines, and the attributes of `self` and `super()` that it uses."""
    names = set()
    for part in ast.walk(node):
        if isinstance(part, ast.FunctionDef):
            names.add(part.name)
        elif isinstance(part, ast.Attribute) and ast.unparse(part.value) in ("self", "super()"):
            names.add(part.attr)
    return {name for name in names if re.match("_[^_]", name)}


def trespasses(source, namespace):
    found = set()
    for node in ast.walk(ast.parse(source)):
        for base in node.bases if isinstance(node, ast.ClassDef) else ():
            for parent in getattr(eval(ast.unparse(base), namespace), "__mro__", ()):
                if parent.__module__.startswith(LIBRARIES):
                    theirs = ast.parse(textwrap.dedent(inspect.getsource(parent)))
                    found |= private_names(node) & private_names(theirs)
    return found


@pytest.mark.parametrize("package", PACKAGES)
def test_no_subclass_uses_a_private_name_of_a_library(package):
    path = importlib.import_module(package).__path__
    for found in pkgutil.walk_packages(path, f"{package}."):
        module = importlib.import_module(found.name)
        assert trespasses(inspect.getsource(module), vars(module)) == set(), found.name


def test_an_override_and_an_attribute_are_both_noticed():
    source = "class Ours(Transport):\n def _next_channel(self): return self._channels, self._own"
    namespace = vars(importlib.import_module("paramiko"))
    assert trespasses(source, dict(namespace)) == {"_next_channel", "_channels"}
