"""Which hosts have etcd's data."""

from itertools import compress

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observe import has_etcd_data
from lbforge.cluster.observer import Observer
from lbforge.parallel import run_each


def etcd_data(want: Desired, observer: Observer) -> frozenset[str]:
    """A fact: the hosts that had some when the command began."""
    names = [] if want.config.services.etcd.is_external else list(observer.seen.hosts)
    found = run_each(lambda name: has_etcd_data(observer.session, observer.host(name)), names)
    return frozenset(compress(names, found))
