"""The flags that each minor of etcd starts with, from the source of 3.5.33, 3.6.14 and 3.7.1."""

from collections.abc import Iterable, Mapping

from lbforge.config.releases import line

_EVERY_MINOR = """
    advertise-client-urls auth-token auth-token-ttl auto-compaction-mode auto-compaction-retention
    auto-tls backend-batch-interval backend-batch-limit backend-bbolt-freelist-type bcrypt-cost
    cert-file cipher-suites client-cert-allowed-hostname client-cert-auth client-cert-file
    client-crl-file client-key-file config-file cors data-dir discovery-fallback discovery-srv
    discovery-srv-name election-timeout enable-grpc-gateway enable-log-rotation enable-pprof
    force-new-cluster grpc-keepalive-interval grpc-keepalive-min-time grpc-keepalive-timeout
    heartbeat-interval host-whitelist initial-advertise-peer-urls initial-cluster
    initial-cluster-state initial-cluster-token initial-election-tick-advance key-file
    listen-client-http-urls listen-client-urls listen-metrics-urls listen-peer-urls log-level
    log-outputs log-rotation-config-json logger max-concurrent-streams max-request-bytes
    max-snapshots max-txn-ops max-wals metrics name peer-auto-tls peer-cert-allowed-cn
    peer-cert-allowed-hostname peer-cert-file peer-client-cert-auth peer-client-cert-file
    peer-client-key-file peer-crl-file peer-key-file peer-trusted-ca-file pre-vote
    quota-backend-bytes raft-read-timeout raft-write-timeout self-signed-cert-validity
    snapshot-count socket-reuse-address socket-reuse-port strict-reconfig-check tls-max-version
    tls-min-version trusted-ca-file unsafe-no-fsync v2-deprecation wal-dir
"""
_ONLY_3_5 = """
    enable-v2 experimental-enable-v2v3 proxy proxy-dial-timeout proxy-failure-wait
    proxy-read-timeout proxy-refresh-interval proxy-write-timeout
"""
_UNTIL_3_6 = "discovery discovery-proxy"
_FROM_3_6 = """
    discovery-cacert discovery-cert discovery-dial-timeout discovery-endpoints
    discovery-insecure-skip-tls-verify discovery-insecure-transport discovery-keepalive-time
    discovery-keepalive-timeout discovery-key discovery-password discovery-request-timeout
    discovery-token discovery-user feature-gates log-format max-learners
    warning-unary-request-duration
"""
# 3.5 has these with `experimental-` in front, 3.7 without, and 3.6 takes either but not both.
_GRADUATED = """
    bootstrap-defrag-threshold-megabytes compact-hash-check-time compaction-batch-limit
    compaction-sleep-interval corrupt-check-time distributed-tracing-address
    distributed-tracing-instance-id distributed-tracing-sampling-rate
    distributed-tracing-service-name downgrade-check-time enable-distributed-tracing memory-mlock
    peer-skip-client-san-verification snapshot-catchup-entries warning-apply-duration
    watch-progress-notify-interval
"""
# Likewise, but these became feature gates.
_GATE_OF = {
    "experimental-compact-hash-check-enabled": "CompactHashCheck",
    "experimental-enable-lease-checkpoint": "LeaseCheckpoint",
    "experimental-enable-lease-checkpoint-persist": "LeaseCheckpointPersist",
    "experimental-initial-corrupt-check": "InitialCorruptCheck",
    "experimental-stop-grpc-service-on-defrag": "StopGRPCServiceOnDefrag",
    "experimental-txn-mode-write-with-shared-buffer": "TxnModeWriteWithSharedBuffer",
}
_PREFIX = "experimental-"
_EXPERIMENTAL = {*(_PREFIX + flag for flag in _GRADUATED.split()), *_GATE_OF}
_FLAGS = {
    "3.5": {*f"{_EVERY_MINOR} {_ONLY_3_5} {_UNTIL_3_6}".split(), *_EXPERIMENTAL},
    "3.6": {
        *f"{_EVERY_MINOR} {_UNTIL_3_6} {_FROM_3_6} {_GRADUATED}".split(),
        *_EXPERIMENTAL,
        "experimental-warning-unary-request-duration",
    },
    "3.7": {*f"{_EVERY_MINOR} {_FROM_3_6} {_GRADUATED}".split()},
}
_GATES_3_6 = {*_GATE_OF.values(), "AllAlpha", "AllBeta", "SetMemberLocalAddr"}
_GATES = {"3.6": _GATES_3_6, "3.7": {*_GATES_3_6, "FastLeaseKeepAlive", "PriorityRequest"}}


def environment_flags(environment: Iterable[str]) -> dict[str, str]:
    """etcd reads each flag from a variable too."""
    return {
        name.removeprefix("ETCD_").lower().replace("_", "-"): value
        for name, _, value in (entry.partition("=") for entry in environment)
        if name.startswith("ETCD_")
    }


def is_known(flag: str) -> bool:
    return any(flag in flags for flags in _FLAGS.values())


def refusal(version: str, flag: str, given: Mapping[str, str]) -> str | None:
    """Why this etcd would not start with the flag, which is one of the user's `given` ones.

    A flag that no minor has is let through, as a later patch release may add it.
    """
    minor, plain = line(version), flag.removeprefix(_PREFIX)
    taken = _FLAGS[minor]
    if flag not in taken:
        if not is_known(flag) and (flag == plain or minor == "3.5"):
            return None
        newer = flag in _FLAGS[max(_FLAGS)]
        lacks = "does not have this flag yet" if newer else "no longer has this flag"
        return f"etcd {version} {lacks}; {_instead(flag, taken)}"
    gates = given.get("feature-gates", "")
    if flag != plain and (plain in given or (flag in _GATE_OF and _GATE_OF[flag] in gates)):
        return f"etcd {version} is also given its new name; {_instead(flag, taken)}"
    if flag == "feature-gates":
        named = {gate.partition("=")[0].strip() for gate in gates.split(",")} - {""}
        if unknown := sorted(named - _GATES[minor]):
            return f"etcd {version} has no feature gate {unknown[0]}"
    return None


def _instead(flag: str, taken: set[str]) -> str:
    if flag in _GATE_OF:
        return f"its feature gate is {_GATE_OF[flag]}"
    other = flag.removeprefix(_PREFIX) if flag.startswith(_PREFIX) else _PREFIX + flag
    return f"write {other}" if other in taken else "remove it"
