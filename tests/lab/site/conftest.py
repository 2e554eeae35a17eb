"""One cluster of a control-plane host and a Debian 12 worker, with all that a site may ask for.

A test file here may define `before_up(lab)`, a context manager that edits the cluster file, adds
to `lab.up_options` or starts a server. Only the files that were selected have a say, so that each
also runs alone.
"""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.lab.harness import started_lab
from tests.lab.sharing import _module_leaves_the_lab_as_found  # noqa: F401


@pytest.fixture(scope="package")
def lab(request, tmp_path_factory):
    here = Path(__file__).parent
    modules = {i.path: i.module for i in request.session.items if i.path.parent == here}
    shape = ("--control-planes=1", "--workers=1", "--debian-12=w1")
    with started_lab(tmp_path_factory.mktemp("site"), *shape) as lab, ExitStack() as stack:
        lab.up_options, lab.up_environment = [], {}
        for _, module in sorted(modules.items()):
            if hasattr(module, "before_up"):
                stack.enter_context(module.before_up(lab))
        lab.lbforge("up", *lab.up_options, env=os.environ | lab.up_environment)
        yield lab
