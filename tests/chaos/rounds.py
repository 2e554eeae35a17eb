"""What a round does: a pure function of its seed and of the cluster that it starts from."""

import random
import re
from dataclasses import dataclass, replace
from enum import StrEnum

SERVERS = ("cp1", "cp2", "cp3", "cp4")
WORKERS = ("w1", "w2", "w3")
HOSTS = SERVERS + WORKERS
# The minor step once, then a patch release down and up.
NEXT_VERSION = {"v1.33.4": "v1.34.3", "v1.34.3": "v1.34.0", "v1.34.0": "v1.34.3"}

ON_SERVERS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
ON_NODES = ("kubelet", "kube-proxy")
HELPERS = ("lbforge-containerd", "lbforge-haproxy", "lbforge-agent", "lbforge-vips")
# By process: its key below `services`, and a flag that takes any four-digit number.
FLAGS = {
    "etcd": ("etcd", "snapshot-count"),
    "kube-apiserver": ("kube-api", "max-requests-inflight"),
    "kube-controller-manager": ("kube-controller", "kube-api-burst"),
    "kube-scheduler": ("scheduler", "kube-api-burst"),
    "kubelet": ("kubelet", "kube-api-burst"),
    "kube-proxy": ("kubeproxy", "kube-api-burst"),
}

# The progress lines that count as steps. Those that come and go with timing or caches do not.
STEP = re.compile(
    r"^\S+Z (== (?:Checking the|Taking|Rolling|Changing|Starting|Removing|Rewriting).*"
    r"|(\w+): (?:(?:replacing|starting|stopping|removing|waiting for|saving) .*"
    r"|\S+ ready|cordoned|(?:joining|leaving|catching up with|deleting) .*))$",
    re.MULTILINE,
)
BUSY = "busy"
"""As a victim: whichever host the latest step names."""


class Fault(StrEnum):
    KILL_CLI = "kill-cli"
    INTERRUPT_CLI = "interrupt-cli"
    POWER_OFF = "power-off"
    PARTITION = "partition"
    DROP_SSH = "drop-ssh"
    KILL_CONTAINER = "kill-container"


_FAULT_WEIGHTS = dict(zip(Fault, (4, 1, 4, 4, 3, 4), strict=True))
# On both sides of the 10 s after which lbforge takes a host for unreachable.
_FAULT_SECONDS = (3, 6, 6, 12, 20)


@dataclass(frozen=True)
class Shape:
    version: str = "v1.33.4"
    hosts: tuple[str, ...] = ("cp1", "cp2", "cp3", "w1", "w2")

    def __post_init__(self) -> None:
        if self.version not in NEXT_VERSION:
            raise ValueError(f"the version must be one of {', '.join(NEXT_VERSION)}")
        if self.hosts != self.servers + self.workers:
            raise ValueError(f"the hosts must be among {','.join(HOSTS)}, in that order")
        if len(self.servers) < 3 or len(self.workers) < 2:
            raise ValueError("it takes three control-plane hosts and two workers to bear a fault")

    def __str__(self) -> str:
        return f"{self.version}:{','.join(self.hosts)}"

    @classmethod
    def parse(cls, text: str) -> "Shape":
        version, _, hosts = text.partition(":")
        return cls(version, tuple(hosts.split(",")))

    @property
    def servers(self) -> tuple[str, ...]:
        return tuple(host for host in SERVERS if host in self.hosts)

    @property
    def workers(self) -> tuple[str, ...]:
        return tuple(host for host in WORKERS if host in self.hosts)

    def toggled(self, host: str) -> "Shape":
        return replace(self, hosts=tuple(h for h in HOSTS if (h in self.hosts) != (h == host)))


@dataclass(frozen=True)
class Operation:
    title: str
    command: tuple[str, ...]
    after: Shape
    steps: int
    """It prints at least this many, and still has work to do after the last."""
    replaces: tuple[str, ...] = ()
    """The processes that must be new on every host afterwards."""
    flag: tuple[str, str] | None = None
    """The setting below `services` that it changes, and the value."""
    snapshot: str | None = None

    @property
    def is_rotation(self) -> bool:
        return self.command[0] in ("cert", "encrypt")


@dataclass(frozen=True)
class Round:
    seed: int
    before: Shape
    operation: Operation
    fault: Fault
    victim: str | None
    container: str | None
    """With a busy victim, the one to kill if the latest step names none."""
    seconds: int | None
    """Until the fault is healed, unless the command ends first."""
    step: int
    delay: float
    """From that step's line until the fault."""

    def __str__(self) -> str:
        container = self.victim != BUSY and self.container
        fault = (self.fault, self.victim, container, self.seconds and f"for {self.seconds} s")
        moment = f"step {self.step} + {self.delay:g} s"
        return f"{self.operation.title} | {' '.join(filter(None, fault))} | {moment}"


def draw(seed: int, shape: Shape) -> Round:
    """One fault, on one host at most: three or four etcd members can bear that."""
    rng = random.Random(seed)
    operation = _draw_operation(rng, seed, shape)
    (fault,) = rng.choices(list(_FAULT_WEIGHTS), list(_FAULT_WEIGHTS.values()))
    step, delay = rng.randint(1, operation.steps), rng.choice((0, 0, 0.05, 0.1, 0.3))
    victim = container = seconds = None
    if fault not in (Fault.KILL_CLI, Fault.INTERRUPT_CLI):
        victim = rng.choice((BUSY, rng.choice(shape.hosts)))
        seconds = None if fault is Fault.DROP_SSH else rng.choice(_FAULT_SECONDS)
    if fault is Fault.KILL_CONTAINER:
        extra = (*ON_SERVERS, "lbforge-keepalived") if victim in SERVERS else ()
        container = rng.choice((*ON_NODES, *HELPERS, *extra))
    return Round(seed, shape, operation, fault, victim, container, seconds, step, delay)


def _draw_operation(rng: random.Random, seed: int, shape: Shape) -> Operation:
    process = rng.choice(list(FLAGS))
    service, flag = FLAGS[process]
    setting = (f"{service}.extra_args.{flag}", str(rng.randrange(1000, 10000)))
    kubernetes, everything = (*ON_SERVERS[1:], *ON_NODES), (*ON_SERVERS, *ON_NODES)
    newer, name = replace(shape, version=NEXT_VERSION[shape.version]), f"chaos-{seed}"

    def rollout(title, command, processes, after=shape, waves=1, **more):
        return Operation(title, command, after, waves * _steps(shape, processes), processes, **more)

    # The slow ones come up less often.
    weights = {
        rollout(f"flag of {process}", ("up",), (process,), flag=setting): 12,
        rollout(f"upgrade to {newer.version}", ("upgrade",), kubernetes, newer): 3,
        rollout(f"rotate {process}", ("cert", "rotate", f"--service={process}"), (process,)): 4,
        rollout("rotate all", ("cert", "rotate"), everything): 1,
        rollout("rotate-key", ("encrypt", "rotate-key"), ("kube-apiserver",), waves=3): 0.5,
        Operation(
            "snapshot",
            ("etcd", "snapshot-save", "--force", f"--name={name}"),
            shape,
            4,
            snapshot=name,
        ): 4,
        **_add_or_remove(rng, shape, SERVERS, add_steps=20, remove_steps=12),
        **_add_or_remove(rng, shape, WORKERS, add_steps=12, remove_steps=7),
    }
    return rng.choices(list(weights), list(weights.values()))[0]


def _add_or_remove(rng, shape, group, add_steps, remove_steps) -> dict[Operation, int]:
    """A spare that has joined soon makes another leave, as each host slows every round."""
    if spare := [host for host in group if host not in shape.hosts]:
        return {Operation(f"add {spare[0]}", ("up",), shape.toggled(spare[0]), add_steps): 4}
    host = rng.choice(group)
    return {Operation(f"remove {host}", ("up", "--yes"), shape.toggled(host), remove_steps): 12}


def _steps(shape: Shape, processes: tuple[str, ...]) -> int:
    """On each host, every process is replaced and awaited, and each wave has one more line."""
    on_servers = sum(process in ON_SERVERS for process in processes)
    on_nodes = len(processes) - on_servers
    per_server = 2 * on_servers + bool(on_servers)
    per_node = 2 * on_nodes + 2 * bool(on_nodes)
    return 3 + per_server * len(shape.servers) + per_node * len(shape.hosts)
