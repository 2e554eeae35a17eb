"""The files beside the cluster file: under this file's names, and out of git."""

import glob
from pathlib import Path

from lbforge.cluster.certificates.directory import KEY
from lbforge.config.model import ClusterConfig
from lbforge.config.paths import (
    certificates_path,
    earlier_certificates_path,
    earlier_state_path,
    kubeconfig_path,
    state_path,
)
from lbforge.errors import RefusedError
from lbforge.progress import Progress
from lbforge.state.gitignore import keep_out_of_git
from lbforge.state.ownership import own_state


def tend_folder(config: ClusterConfig, progress: Progress) -> None:
    """Before a run that may write the state. It also covers the files that it will not write."""
    path, earlier = state_path(config.path), earlier_state_path(config.path)
    if not path.exists() and own_state(config):
        keep_out_of_git(path)
        try:
            earlier.rename(path)
        except OSError as error:
            raise RefusedError(f"cannot rename {earlier} to {path}: {error.strerror}") from None
        progress.note(f"renamed {earlier} to {path.name}")
    secrets = [path, kubeconfig_path(config.path)]
    for file in {*secrets, earlier}:
        secrets += file.parent.glob(f"{glob.escape(file.stem)}.before-*{glob.escape(file.suffix)}")
    for folder in {certificates_path(config.path), earlier_certificates_path(config.path)}:
        secrets += sorted(folder.glob(f"*{KEY}"))
    for file in filter(Path.exists, secrets):
        keep_out_of_git(file)
