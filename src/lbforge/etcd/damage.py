"""Telling from a member's log that its data is what keeps it from running."""

import re
from collections.abc import Sequence

# A start takes some 60 lines and a crash can print every goroutine, so this has the last crash.
LOG_LINES = 1000
_STACK_LINES = 16
_SERVING = re.compile("initial corruption checking passed|ready to serve client requests")
_LAST_WORDS = re.compile(r'"level":"(fatal|panic)"|\t(fatal|panic)\t')
_CRASH = re.compile("^(panic|fatal error): ")
_DIFFERS = re.compile("found data inconsistency with peers|failed to unmarshal mvccpb.KeyValue")
_DAMAGE = re.compile(
    # It has lost its log, and the others remember that it had one.
    r"has already been bootstrapped|raft log corrupted, truncated, or lost"
    # Its log has no head, which names the member, or ends before what it has committed.
    r"|cannot use none as id|commit \d+ is out of range"
    r"|\bwal(pb)?: |failed to (open|read) WAL|\bsnap: |failed to recover|failed to unmarshal"
    r"|unmarshal should never fail|failed to open database"
    # A damaged page can break any line of the code that reads it.
    r"|go\.etcd\.io/bbolt|/mvcc(/backend)?\.|/storage/backend\."
)
# The same code fails on a sound disk that it cannot use, and new data would fare no better.
_SURROUNDINGS = re.compile(
    "no space left|quota exceeded|read-only file system|permission denied|operation not permitted"
    "|input/output error|cannot allocate memory|out of memory|too many open files"
    "|already locked|mmap too large|file too large|temporarily unavailable|stale file handle"
    "|no such device|structure needs cleaning|concurrent map|newosproc"
)


def damage_in(log: Sequence[str]) -> bool:
    """Whether damaged data ended its last run, with no sound start since."""
    for index in reversed(range(len(log))):
        if _SERVING.search(log[index]):
            return False
        if _DIFFERS.search(log[index]):
            return True
        if _LAST_WORDS.search(log[index]):
            return _is_damage([log[index]])
        # A panic that etcd has logged has its cause in that line, and not in this one.
        if _CRASH.search(log[index]) and not (index and _LAST_WORDS.search(log[index - 1])):
            return _is_damage(log[index : index + _STACK_LINES])
    return False


def _is_damage(lines: Sequence[str]) -> bool:
    text = "\n".join(lines)
    return bool(_DAMAGE.search(text)) and not _SURROUNDINGS.search(text)
