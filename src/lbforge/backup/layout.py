"""What the workstation must know of the backup container's files on a host."""

from lbforge.agent_api.version import SETTINGS_VERSION

# One that is about to be replaced, or was rolled back to, goes on reading a file of its own.
SCHEDULE_FILE = f"schedule-{SETTINGS_VERSION}.json"
# The disk is often etcd's too, and etcd stops when it cannot write.
RESERVE_BYTES = 256 << 20
PARTIAL = ".partial"
