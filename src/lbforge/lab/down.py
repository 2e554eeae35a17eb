"""`lab down`: remove a lab in whatever state it is.

Its namespaces have no names and its mounts exist only inside them, so both end with its processes.
"""

from contextlib import suppress
from pathlib import Path

from lbforge.errors import InputError
from lbforge.lab.cgroups import Cgroup, name_for
from lbforge.lab.record import CLUSTER_FILE, HOME, RECORD, Lab
from lbforge.lab.software.builder import sweep_builder
from lbforge.lab.system import locked, remove_tree, require_root


def down(directory: Path) -> bool:
    """Whether there was anything to remove."""
    require_root()
    directory = directory.resolve()
    sweep_builder()
    home = directory / HOME
    if not home.is_dir():
        orphans = Cgroup.find(name_for(directory))  # of a lab whose directory was deleted
        orphans.destroy()
        return bool(orphans.directories)
    with locked(home):
        Cgroup.find(name_for(directory)).destroy()
        with suppress(InputError):
            Lab.load(directory).cgroup.destroy()  # named otherwise if the directory was moved
        if (directory / RECORD).exists():
            (directory / CLUSTER_FILE).unlink(missing_ok=True)
        remove_tree(home)
    return True
