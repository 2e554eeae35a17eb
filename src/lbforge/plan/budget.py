"""How many hosts of each role may be out at once."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from lbforge.config.model import Role
from lbforge.config.sections.upgrade_strategy import MaxUnavailable

LARGEST_LIMIT = 50


def resolve_limit(setting: MaxUnavailable, hosts: int) -> int:
    """RKE's rule: a percentage rounds down, and the result is from 1 to 50."""
    return max(1, min(setting.of(hosts), LARGEST_LIMIT))


@dataclass(frozen=True)
class Budget:
    roles: Mapping[str, Collection[Role]]
    limits: Mapping[Role, int]
    remarks: Mapping[Role, str]
    """Where a limit is lower than was asked for, or cannot prevent an outage."""

    def exceeded(self, host: str, out: Collection[str]) -> list[Role]:
        """The host's roles that would be over their limit with it and `out` all unavailable."""
        charged = Counter(role for name in {host, *out} for role in self.roles.get(name, ()))
        return [role for role in self.roles[host] if charged[role] > self.limits[role]]

    def shortfall(self, host: str, out: Mapping[str, str]) -> list[str]:
        """The sum for each exceeded role, given why each host is out."""
        lines = []
        for role in self.exceeded(host, out):
            others = [name for name in out if name != host and role in self.roles.get(name, ())]
            terms = " + ".join([*(f"{name} ({out[name]})" for name in sorted(others)), host])
            lines.append(
                f"{role}: {terms} = {len(others) + 1}, over the limit of {self.limits[role]}"
            )
        return lines


def make_budget(
    roles: Mapping[str, Collection[Role]], controlplane: MaxUnavailable, worker: MaxUnavailable
) -> Budget:
    count = Counter(role for held in roles.values() for role in held)
    limits = {Role.WORKER: resolve_limit(worker, count[Role.WORKER])}
    remarks = {}
    spare = {
        Role.CONTROLPLANE: (count[Role.CONTROLPLANE] - 1, "one API server keeps serving"),
        Role.ETCD: ((count[Role.ETCD] - 1) // 2, "etcd keeps its quorum"),
    }
    for role, (most, purpose) in spare.items():
        asked = resolve_limit(controlplane, count[role])
        limits[role] = max(1, min(asked, most))
        if most < 1:
            hosts = f"{count[role]} {role} host{'s' * (count[role] != 1)}"
            remarks[role] = f"with only {hosts}, the API will have an outage"
        elif asked > most:
            remarks[role] = f"{role} hosts go {most} at a time, not {asked}, so that {purpose}"
    return Budget(roles, limits, remarks)
