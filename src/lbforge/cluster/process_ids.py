"""Naming this run of lbforge, so that a later one on the same machine can tell that it is gone."""

import os
import socket
from pathlib import Path


def this_process() -> str:
    return f"{_process_space()} {os.getpid()}"


def has_ended(process: str) -> bool:
    """False for one that ran elsewhere."""
    space, _, pid = process.rpartition(" ")
    if not space or space != _process_space():
        return False
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _process_space() -> str:
    """Names the set of processes whose ids we can check; empty where Linux is not there to say."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()}/{boot}/{Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return ""
