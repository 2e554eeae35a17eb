"""Going back from containerd 2 to 1, which kills the containers that 2 has started."""

from lbforge.config.releases import numbers
from lbforge.engine.host_effects import HostEffects
from lbforge.hosts.docker import containers
from lbforge.hosts.errors import HostError
from lbforge.plan.container import VERSION_LABEL
from lbforge.plan.versions import is_major_step_back
from lbforge.services.containerd import STATE

# A task's directory names the shim that started it, and that path has the version.
_LIST_OTHERS = """\
for task in "$0"/io.containerd.runtime.v2.task/*/*; do
    [ ! -d "$task" ] || grep -qsF "/runtime-$1." "$task/shim-binary-path" || echo "$task"
done"""


def would_kill_pods(host: HostEffects, current: containers.Container | None, version: str) -> bool:
    """Whether containerd `version` may not follow this container. If it may, that is stopped."""
    if not current or not is_major_step_back(current["Config"]["Labels"][VERSION_LABEL], version):
        return False
    host.stop(current)  # Or it could start a pod just after the look.
    try:
        is_unsafe = bool(
            host.run(
                "list containerd's tasks",
                current["Image"],
                ["sh", "-ec", _LIST_OTHERS, STATE, str(numbers(version)[0])],
                Binds=[f"{STATE}:{STATE}:ro"],
            )
        )
    except HostError:
        is_unsafe = True
    if is_unsafe:
        host.start(current["Id"])
    return is_unsafe
