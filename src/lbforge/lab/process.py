"""A recorded process, told apart from any later one that got the same pid."""

from pathlib import Path
from typing import NamedTuple


class Process(NamedTuple):
    pid: int
    started: str

    @classmethod
    def of(cls, pid: int) -> "Process | None":
        """The live process with this pid, if there is one."""
        try:
            stat = Path(f"/proc/{pid}/stat").read_text(errors="replace")
        except (FileNotFoundError, ProcessLookupError):
            return None
        state, *fields = stat.rpartition(")")[2].split()
        if state in "ZX":
            return None
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return cls(pid, f"{boot}+{fields[18]}")

    @classmethod
    def recorded(cls, path: Path) -> "Process | None":
        """The process written to this file, if it still runs."""
        try:
            pid, started = path.read_text().split()
            process = cls(int(pid), started)
        except (FileNotFoundError, ValueError):
            return None
        return process if cls.of(process.pid) == process else None

    def record(self, path: Path) -> None:
        path.write_text(f"{self.pid} {self.started}\n")
