"""Who passes images to whom, so that each leaves the workstation once at most."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from lbforge.errors import LbforgeError
from lbforge.hosts.host import Host
from lbforge.images import engine, peers
from lbforge.images.engine import Engine
from lbforge.images.recorded_digests import RecordedDigests
from lbforge.images.store import CachedImage
from lbforge.parallel import attempt_each, run_each
from lbforge.progress import Progress

# Receivers of one source at a time. They serve in the next round, so three rounds reach about 200.
FAN_OUT = 5
# Any lbforge's agent image has the Python that the server needs.
_AGENT = "lbforge/agent:"

Holdings = dict[str, set[str]]
"""References by host."""


class Link(Protocol):
    """How images get from one host to another."""

    def serving(
        self, host: Host, address: str, python_image: str, images: Iterable[str]
    ) -> AbstractContextManager[peers.Source]: ...

    def probe(self, host: Host, source: peers.Source) -> None: ...

    def receive(
        self, host: Host, source: peers.Source, images: Sequence[CachedImage], *, packed: bool
    ) -> None: ...


@dataclass(frozen=True)
class Neighbours:
    hosts: Mapping[str, Host]
    sources: Mapping[str, str]
    """The address of each host that may serve, the most suitable first."""
    unaided: set[str]
    """The hosts that others have failed to supply. It grows, so that none is waited for twice."""
    link: Link = peers


def distribute(
    wanted: Mapping[str, Collection[str]],
    images: Mapping[str, CachedImage],
    engines: Mapping[str, Engine],
    neighbours: Neighbours,
    recorded: RecordedDigests,
    send: Callable[[Engine, list[CachedImage]], None],
    progress: Progress,
) -> None:
    """Among hosts of one architecture, as far as that goes. The caller sends what is left."""
    names = [name for name in engines if name not in neighbours.unaided]
    if len(names) < 2 or not wanted.keys() & names:
        return
    held, lacking = _survey({name: engines[name] for name in names}, wanted, images, recorded)

    def python_on(name: str) -> str | None:
        return max((tag for tag in held[name] if tag.startswith(_AGENT)), default=None)

    def serving() -> Holdings:
        return {name: held[name] for name in neighbours.sources if name in held and python_on(name)}

    def got(name: str, references: set[str]) -> None:
        held[name] |= references
        lacking[name] -= references

    def seed(name: str) -> None:
        send(engines[name], [images[reference] for reference in sorted(seeds[name])])
        got(name, seeds[name])

    def unseeded() -> Holdings:
        candidates = {name: lacking[name] for name in neighbours.sources if name in lacking}
        return choose_seeds(candidates, set().union(*serving().values()))

    def play(round_: dict[str, Holdings], *, upload: bool = False) -> None:
        def supply(name: str) -> dict[str, LbforgeError]:
            own = {to: [images[ref] for ref in sorted(refs)] for to, refs in round_[name].items()}
            return _supply(name, python_on(name) or "", own, neighbours, progress, upload=upload)

        failures = {to: why for each in run_each(supply, round_) for to, why in each.items()}
        orders = {to: refs for each in round_.values() for to, refs in each.items()}
        for name in orders.keys() - failures.keys():
            got(name, orders[name])
        for name in (name for name in round_ if round_[name].keys() <= failures.keys()):
            held[name].clear()  # Or it would be given the next receivers too.
        if failures and not neighbours.unaided:
            why = failures[min(failures)].message
            progress.warn(f"{why}; sending images from this machine instead")
        # When all fail, the cause is hardly the receivers, and the rest would fare no better.
        hopeless = all(to in failures for name in round_ for to in round_[name] if to != name)
        for name in neighbours.hosts if hopeless else failures:
            neighbours.unaided.add(name)
            lacking.pop(name, None)

    # A seed that can serve already passes on the workstation's gzip, to itself too. That spares
    # the others the wait for its load and save, and two thirds of the bytes.
    relays = {name: refs for name, refs in unseeded().items() if python_on(name)}
    first = plan_round(relays, {name: lacking[name] for name in (*relays, *lacking)})
    if first := {name: each for name, each in first.items() if len(each) > 1}:
        play(first, upload=True)
    seeds = unseeded()
    attempt_each(seed, seeds)  # The caller tries a failed one again, and reports it.
    while next_round := plan_round(serving(), lacking):
        play(next_round)


def choose_seeds(lacking: Holdings, served: set[str]) -> Holdings:
    """As few hosts as will do, for the images that no source has. The first of equals wins."""
    seeds, unserved = {}, set().union(*lacking.values()) - served
    while unserved:
        name = max(lacking, key=lambda name: len(lacking[name] & unserved))
        seeds[name] = lacking[name] & unserved
        unserved -= seeds[name]
    return seeds


def plan_round(sources: Holdings, lacking: Holdings) -> dict[str, Holdings]:
    """Each source's receivers. Few sources are used, as each has to save its images first."""
    round_: dict[str, Holdings] = {}
    free = dict(sources)
    for name, references in lacking.items():
        best = max(free, key=lambda source: len(free[source] & references), default=None)
        if best and (offered := free[best] & references):
            round_.setdefault(best, {})[name] = offered
            if len(round_[best]) == FAN_OUT:
                del free[best]
    return round_


def _survey(
    engines: Mapping[str, Engine],
    wanted: Mapping[str, Collection[str]],
    images: Mapping[str, CachedImage],
    recorded: RecordedDigests,
) -> tuple[Holdings, Holdings]:
    """What each host has in the cluster's build, with the agents to serve from; what it lacks."""
    ours = {reference: [image.digest] for reference, image in images.items()}

    def look(name: str) -> set[str]:
        host = engines[name]
        agents = {
            tag: recorded.builds(tag, host.arch, for_server=host.standing.is_server)
            for tag in host.images
            if tag.startswith(_AGENT)
        }
        builds = (agents | ours).items()
        return {ref for ref, good in builds if good and engine.digest_of(host, ref) in good}

    held, lacking = {}, {}
    for name, found in zip(engines, attempt_each(look, engines), strict=True):
        if not isinstance(found, LbforgeError):
            held[name], lacking[name] = found, {*wanted.get(name, ())} - found
    return held, lacking


def _supply(
    name: str,
    python_image: str,
    orders: Mapping[str, list[CachedImage]],
    neighbours: Neighbours,
    progress: Progress,
    *,
    upload: bool,
) -> dict[str, LbforgeError]:
    """Returns why, for each receiver that it failed."""
    hosts, link, failures = neighbours.hosts, neighbours.link, dict[str, LbforgeError]()

    def with_each(step: Callable[[str], None]) -> None:
        left = [to for to in orders if to not in failures]
        outcomes = zip(left, attempt_each(step, left), strict=True)
        failures.update({to: outcome for to, outcome in outcomes if outcome})

    def receive(to: str) -> None:
        count = len(orders[to])
        progress.host(to, f"receiving {count} image{'s' * (count > 1)} from {name}")
        link.receive(hosts[to], source, orders[to], packed=upload)
        progress.host(to, "images loaded")

    due = {image.reference: image for images in orders.values() for image in images}
    references, uploads = ([], [*due.values()]) if upload else (sorted(due), [])
    try:
        with link.serving(
            hosts[name], neighbours.sources[name], python_image, references
        ) as source:
            with_each(lambda to: link.probe(hosts[to], source))
            if len(failures) < len(orders):
                progress.host(name, f"{'receiving' if upload else 'saving'} images to pass on")
                source.fill(uploads)
                with_each(receive)
    except LbforgeError as error:
        return dict.fromkeys(orders, error)
    return failures
