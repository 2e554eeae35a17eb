import pytest

from lbforge.agent.etcd_connections import silent_peers


def sockets(*connections):
    return "".join(
        f"0 0 192.0.2.1:4000 192.0.2.{peer}:2379 cubic rto:204 {details} pacing_rate 1Mbps\n"
        for peer, details in connections
    )


LOCAL, STUCK = (1, "lastack:4"), (2, "backoff:2 lastack:900")


@pytest.mark.parametrize(
    ("connections", "silent"),
    [
        ([LOCAL, STUCK, (2, "lastack:20000")], ["192.0.2.2"]),
        ([LOCAL, (2, "lastack:20000")], []),
        ([LOCAL, (2, "backoff:1 lastack:900")], []),
        ([LOCAL, STUCK, (2, "")], []),
        ([STUCK], []),
    ],
    ids=["dead", "idle", "one lost packet", "another connection works", "no other member"],
)
def test_a_member_is_silent_only_if_nothing_else_explains_it(connections, silent):
    assert silent_peers(sockets(*connections)) == silent
