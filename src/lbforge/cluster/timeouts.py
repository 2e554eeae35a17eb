"""How long a command waits, and how often it looks."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Timeouts:
    """All in seconds."""

    poll: float = 0.2
    """Between two looks at a process, at etcd's members or at our own lock."""

    lock_heartbeat: float = 2
    lock_trusted: float = 15
    """A holder stops trusting its lock well before anyone else may take it."""
    lock_expiry: float = 22
    lock_poll: float = 0.5
    """Between two looks at another run's lock."""
    lock_backoff: float = 0.3
    """The longest random pause before another attempt to take the lock."""

    rollout_patience: float = 120
    """How long a wave waits, with nothing in flight, for the budget to allow another host."""
    rollout_poll: float = 1
    drain_poll: float = 0.5
    eviction_retry: float = 2

    process_ready: float = 120
    node_ready: float = 180
    port_overlap: float = 1
    """How long a process runs beside its predecessor, where they share their ports."""
    api_server_rejoin: float = 1.5
    """HAProxy checks every second, then once more, before it uses a server again."""

    member_change: float = 60
    """etcd refuses a change until its members have been connected for five seconds."""
    member_catch_up: float = 120
    """Besides the time that copying the data may take."""
    kubelet_silence: float = 12
    """A kubelet that lives renews its lease every 10 s."""

    denials_reload: float = 75
    """An API server that misses the change of its file looks again within a minute."""
    vrrp_holder: float = 30
    token_reread: float = 60
    """client-go keeps a token for a minute before it reads the file again."""
