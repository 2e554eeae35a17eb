"""Random clusters and budgets, with the rules stated apart from the code under test."""

from dataclasses import dataclass

from lbforge.config.model import Role
from lbforge.config.sections.upgrade_strategy import MaxUnavailable
from lbforge.plan.budget import make_budget


@dataclass
class Scenario:
    roles: dict
    controlplane: str
    worker: str

    def budget(self):
        return make_budget(
            self.roles, MaxUnavailable.parse(self.controlplane), MaxUnavailable.parse(self.worker)
        )

    def allows(self, host, unavailable):
        for role in self.roles[host]:
            holders = {name for name, held in self.roles.items() if role in held}
            out = len(holders & {host, *unavailable})
            left = len(holders) - out
            setting = self.worker if role is Role.WORKER else self.controlplane
            if setting.endswith("%"):
                over = out * 100 > int(setting[:-1]) * len(holders)
            else:
                over = out > int(setting)
            no_quorum = role is Role.ETCD and left <= len(holders) / 2
            no_api = role is Role.CONTROLPLANE and not left
            # One may always go, even where that means an outage.
            if out > 1 and (over or no_quorum or no_api):
                return False
        return True


def random_scenario(rng, most_workers=20):
    size = rng.choice([1, 2, 3, 3, 4, 5, 7])
    if rng.random() < 0.5:
        roles = {f"cp{n}": [Role.ETCD, Role.CONTROLPLANE] for n in range(size)}
    else:
        roles = {f"etcd{n}": [Role.ETCD] for n in range(size)}
        roles |= {f"cp{n}": [Role.CONTROLPLANE] for n in range(rng.randint(1, 4))}
    for held in roles.values():
        held += [Role.WORKER] * (rng.random() < 0.3)
    roles |= {f"w{n}": [Role.WORKER] for n in range(rng.randint(0, most_workers))}
    settings = ["1", "2", "3", "9", "10%", "34%", "50%", "100%"]
    return Scenario(roles, rng.choice(settings), rng.choice(settings))
