"""lbforge as its users get it: built from a copy of this tree, and installed away from it."""

import os
import shutil
import sys
from pathlib import Path

from tests.lab.harness import run

CHECKOUT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet"]
# Nothing of the checkout may be found through the environment.
APART = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def wheel_of(source, directory):
    run([*PIP, "wheel", "--no-deps", f"--wheel-dir={directory}", source], env=APART)
    (wheel,) = directory.glob("lbforge-*.whl")
    return wheel


def repository_in(directory):
    """The working tree, committed, so that the ignore rules and attributes have their say."""
    directory.mkdir()
    shutil.copytree(CHECKOUT / "src", directory / "src")
    for name in ("pyproject.toml", "README.md", ".gitignore", ".gitattributes"):
        shutil.copy(CHECKOUT / name, directory)
    git = ["git", "-C", directory, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "--all"], ["commit", "--message=test"]):
        run([*git, *step])
    return directory
