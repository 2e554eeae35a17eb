"""A flag's name and value as its program reads them, from what YAML lets people write."""

import re

from lbforge.config.parse import values

# From the help of Kubernetes 1.34, etcd and metrics-server.
SWITCHES = frozenset(
    """
    aggregator-reject-forwarding-redirect allocate-node-cidrs allow-privileged anonymous-auth
    audit-log-batch-throttle-enable audit-log-compress audit-log-truncate-enabled
    audit-webhook-batch-throttle-enable audit-webhook-truncate-enabled authentication-skip-lookup
    authentication-token-webhook authentication-tolerate-lookup-failure bind-address-hard-fail
    cgroups-per-qos cleanup configure-cloud-routes conntrack-tcp-be-liberal contention-profiling
    cpu-cfs-quota disable-attach-detach-reconcile-sync disable-force-detach-on-timeout
    disable-http2-serving emulation-forward-compatible enable-aggregator-routing
    enable-bootstrap-token-auth enable-controller-attach-detach enable-debugging-handlers
    enable-dynamic-provisioning enable-garbage-collector enable-hostpath-provisioner
    enable-leader-migration enable-load-reader enable-logs-handler enable-priority-and-fairness
    enable-server encryption-provider-config-automatic-reload exit-on-lock-contention
    allocatable-ignore-eviction fail-cgroupv1 fail-swap-on init-only iptables-localhost-nodeports
    ipvs-strict-arp kernel-memcg-notification leader-elect local-storage-capacity-isolation
    log-cadvisor-usage log-json-split-stream log-text-split-stream make-iptables-util-chains
    masquerade-all permit-address-sharing permit-port-sharing profiling protect-kernel-defaults
    register-node rotate-certificates rotate-server-certificates runonce
    runtime-config-emulation-forward-compatible seccomp-default serialize-image-pulls
    service-account-extend-token-expiration service-account-lookup shutdown-send-retry-after
    storage-driver-secure use-service-account-credentials watch-cache

    auto-tls client-cert-auth compact-hash-check-enabled enable-distributed-tracing
    enable-grpc-gateway enable-lease-checkpoint enable-lease-checkpoint-persist enable-log-rotation
    enable-pprof enable-v2 force-new-cluster initial-corrupt-check initial-election-tick-advance
    memory-mlock peer-auto-tls peer-client-cert-auth peer-skip-client-san-verification pre-vote
    socket-reuse-address socket-reuse-port stop-grpc-service-on-defrag strict-reconfig-check
    txn-mode-write-with-shared-buffer unsafe-no-fsync

    kubelet-insecure-tls kubelet-use-node-status-port
    """.split()  # noqa: SIM905
)
# By the end of their names. The numbers are those that take a count of seconds or the like.
_TIME = re.compile(
    r".*-(period|timeout|ttl|duration|interval|frequency|deadline|expiration|max-wait|backoff"
    r"|check-time|min-time|readiness-delay|stabilization|resolution)|conntrack-.*-timeout-.*"
)
_NUMBERS = frozenset(
    """
    min-request-timeout eviction-max-pod-grace-period eviction-soft-grace-period auth-token-ttl
    election-timeout heartbeat-interval proxy-dial-timeout proxy-read-timeout
    proxy-refresh-interval proxy-write-timeout
    """.split()  # noqa: SIM905
)
# Those that lbforge reads or sets, and those that people give a size's unit.
_WHOLE_NUMBERS = frozenset(
    """
    quota-backend-bytes max-request-bytes snapshot-count max-pods pod-max-pids read-only-port
    container-log-max-files eviction-max-pod-grace-period image-gc-high-threshold
    image-gc-low-threshold audit-log-maxage audit-log-maxbackup audit-log-maxsize secure-port
    conntrack-max-per-core
    """.split()  # noqa: SIM905
)
_QUANTITIES = (
    *("eviction-hard", "eviction-soft", "eviction-minimum-reclaim"),
    *("system-reserved", "kube-reserved", "container-log-max-size"),
)
_GO_NUMBER = re.compile(
    r"[+-]?([1-9](_?\d)*|0o?(_?[0-7])*|0x(_?[\da-f])+|0b(_?[01])+)", re.I | re.A
)
_LIST = re.compile(
    r"(.*-)?(plugins|suites|urls|audiences|controllers|addresses|cidrs?|ip-range|mode|algs|sysctls"
    r"|headers|names|servers|types|allocatable|dns|taints|outputs|metrics|sizes|paths)"
)
_GO_SWITCH = re.compile("[01tTfF]|true|True|TRUE|false|False|FALSE")
_WORDS = {"yes": "true", "on": "true", "y": "true", "no": "false", "off": "false", "n": "false"}


def name(text: str) -> str:
    # Kubernetes reads `_` as `-`, so only one spelling may reach the merge with lbforge's flags.
    return traefik_name(text).replace("_", "-")


def traefik_name(text: str) -> str:
    flag = text.strip().lstrip("-")
    if not re.fullmatch(r"[A-Za-z0-9]([\w.-]|\[\d+\])*", flag, re.ASCII):
        raise ValueError("not a flag name; write `name: value`")
    return flag


def traefik_value(text: str) -> str:
    """Its switches are too many to list, and no other option takes these words."""
    text = _one_line(text)
    return _WORDS.get(text.lower(), text) if len(text) > 1 else text


def value(flag: str, text: str) -> str:
    text = _one_line(text)
    if flag.removeprefix("experimental-") in SWITCHES:
        return _switch(text)
    if flag in _WHOLE_NUMBERS:
        if fault := number_fault(flag, text.strip()):
            raise ValueError(fault)
        return text.strip()
    if flag in _QUANTITIES and (size := re.search(r"\d ?(([kmgt])i?b)\b", text, re.I)):
        raise ValueError(f"Kubernetes has no unit {size[1]}; write {size[2].upper()}i")
    if flag in ("feature-gates", "runtime-config"):
        return re.sub(r"(?<==) *(\w+)", lambda found: _WORDS.get(found[1].lower(), found[0]), text)
    if _TIME.fullmatch(flag) and flag not in _NUMBERS:
        if re.fullmatch(r"-?[\d.]*[1-9][\d.]* *[dw]?|\d+ +\w+|", text, re.ASCII):
            raise ValueError("expected a time with one of the units s, m and h, such as 90s")
        return text.strip()
    # Go keeps a space after a comma as part of the next item.
    return re.sub(r" *, *", ",", text.strip()) if _LIST.fullmatch(flag) else text


def number_fault(flag: str, text: str) -> str | None:
    is_number = _GO_NUMBER.fullmatch(text)
    # Less than a megabyte is meant in another unit. etcd would start, and take no write.
    if flag == "quota-backend-bytes" and (not is_number or re.fullmatch(r"[1-9]\d{0,5}", text)):
        return f"expected bytes with no unit, such as {8 << 30} for 8 GiB"
    return None if is_number or flag not in _WHOLE_NUMBERS else "expected a whole number, no unit"


def _switch(text: str) -> str:
    word = text.strip()
    if _GO_SWITCH.fullmatch(word):
        return word
    if word.lower() not in _WORDS:
        raise ValueError("expected true or false")
    return _WORDS[word.lower()]


def _one_line(text: str) -> str:
    """`>` and `|` end a value with a line break, and people break long lists after commas."""
    line = re.sub(r",[ \r]*\n\s*", ",", text.strip("\r\n"))
    values.require_filled_in(line)
    if "\n" in line and not line.startswith("{"):
        raise ValueError("a flag's value must be one line; only a list may go on after a comma")
    return line
