"""Packages of Debian's testing suite, whose Go programs are newer and also run on Debian 13."""

from pathlib import Path

from lbforge.cache import cache_dir
from lbforge.images.files import scratch
from lbforge.lab.software.debian import debian_mirror, keyring, machine_tree
from lbforge.lab.system import made_once, run
from lbforge.progress import Progress

SUITE = "forky"
_DOCKER = ("containerd", "docker-cli", "docker.io")
_PACKAGES = (*_DOCKER, "containernetworking-plugins", "etcd-client", "etcd-server")


def version_of(package: str, progress: Progress) -> str:
    """Its maker's, without Debian's suffixes."""
    version = run(f"read {package}", "dpkg-deb", "--field", _file(package, progress), "Version")
    return version.partition("+")[0].partition("-")[0]


def unpack(package: str, into: Path, progress: Progress) -> None:
    run(f"unpack {package}", "dpkg-deb", "--extract", _file(package, progress), into)


def new_docker_tree(progress: Progress) -> Path:
    """The usual host, with this suite's Docker. The two trees share their other files."""
    usual = machine_tree(progress)

    def make(draft: Path) -> None:
        run("copy the Debian tree", "cp", "--archive", "--link", usual, draft)
        for package in _DOCKER:
            unpack(package, draft, progress)

    return made_once(usual.with_name(f"{usual.name}-with-{SUITE}-docker"), make)


def _file(package: str, progress: Progress) -> Path:
    def download(draft: Path) -> None:
        progress.note(f"fetching {', '.join(_PACKAGES)} from Debian {SUITE}; this happens once")
        draft.mkdir()
        with scratch() as work:
            source = f"deb [signed-by={keyring()}] {debian_mirror()} {SUITE} main\n"
            (work / "sources.list").write_text(source)
            (work / "lists/partial").mkdir(parents=True)
            options = {
                "Dir::Etc::SourceList": work / "sources.list",
                "Dir::Etc::SourceParts": "-",
                "Dir::State::Lists": work / "lists",
                "Dir::State::status": "/dev/null",
                "Dir::Cache": work,
                "Acquire::Languages": "none",
                "Acquire::Retries": 3,
            }
            apt = ["env", f"--chdir={draft}", "apt-get"]
            apt += [f"--option={name}={value}" for name, value in options.items()]
            run(f"read Debian {SUITE}'s index", *apt, "update", "--error-on=any", timeout=1800)
            run(f"download from Debian {SUITE}", *apt, "download", *_PACKAGES, timeout=1800)

    packages = made_once(cache_dir() / "lab" / SUITE / "packages", download)
    return next(packages.glob(f"{package}_*.deb"))
