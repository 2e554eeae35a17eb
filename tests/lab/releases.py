"""Running an earlier commit's lbforge against a lab."""

import os
import sys
from pathlib import Path

from lbforge.lab.software.builder import BASE_IMAGE, lab_builder
from tests.lab.harness import run

IMAGES = {"source": "conda-forge", "base": BASE_IMAGE}
"""An `images` block that every release can build from."""


def environment_of(commit, directory):
    """The one in which `python -m lbforge` is that commit."""
    archive = directory / "source.tar"
    run(["git", "archive", f"--output={archive}", commit, "src"], cwd=Path(__file__).parents[2])
    run(["tar", "--extract", f"--file={archive}", f"--directory={directory}"])
    run([sys.executable, "-m", "compileall", "-q", directory / "src"])
    return os.environ | {"PYTHONPATH": str(directory / "src")}


def build_images(lab, environment):
    if not all(each["cached"] for each in lab.json("images", "list", env=environment)["images"]):
        with lab_builder() as builder:
            lab.lbforge("images", "build", env=environment | {"DOCKER_HOST": builder.url})
