"""Who may be disrupted next. It only decides; threads do the work."""

from collections.abc import Collection, Sequence

from lbforge.plan.budget import Budget


class Coordinator:
    def __init__(
        self, budget: Budget, hosts: Sequence[str], *, serial: bool = False, canary: bool = False
    ) -> None:
        """`serial` admits one host at a time; `canary` does until the first has succeeded."""
        self._budget = budget
        self._serial = serial
        self._canary = canary
        self.pending = list(hosts)
        self.in_flight: set[str] = set()
        self.failed: set[str] = set()

    @property
    def finished(self) -> bool:
        """A failure ends the wave: whatever broke one host would break the next."""
        return not self.in_flight and bool(self.failed or not self.pending)

    def has_room(self) -> bool:
        """Whether a host could go if every other host were well, so that looking is worthwhile."""
        return self._next(()) is not None

    def admit(self, out: Collection[str] | None) -> list[str]:
        """The hosts to start on now. `out` is who is unavailable, or None if that is not known."""
        admitted = []
        while out is not None and (host := self._next(out)) is not None:
            self.pending.remove(host)
            self.in_flight.add(host)
            admitted.append(host)
        return admitted

    def finish(self, host: str, *, succeeded: bool) -> None:
        self.in_flight.remove(host)
        if succeeded:
            self._canary = False
        else:
            self.failed.add(host)

    def skip(self, hosts: Collection[str]) -> None:
        self.pending = [host for host in self.pending if host not in hosts]

    def _next(self, out: Collection[str]) -> str | None:
        if self.failed or (self.in_flight and (self._serial or self._canary)):
            return None
        unavailable = {*out, *self.in_flight}
        verdicts: dict[tuple[object, ...], bool] = {}
        for host in self.pending:
            # Hosts of one kind get one verdict, which keeps this linear.
            kind = (host in unavailable, *self._budget.roles[host])
            if kind not in verdicts:
                verdicts[kind] = not self._budget.exceeded(host, unavailable)
            if verdicts[kind]:
                return host
        return None


def batches(coordinator: Coordinator, out: Collection[str]) -> list[list[str]]:
    """The order that hosts would go in if each took equally long."""
    found = []
    while admitted := coordinator.admit(out):
        found.append(admitted)
        for host in admitted:
            coordinator.finish(host, succeeded=True)
    return found
