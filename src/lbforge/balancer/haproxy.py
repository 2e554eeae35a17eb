"""The HAProxy on every node that stands in front of all API servers."""

from collections.abc import Mapping

API_PORT = 6443
LOCAL_PORT = 6444
HEALTH_PORT = 6445


def render_main() -> str:
    return f"""\
global
    log stdout format raw daemon notice
    maxconn 4000
    uid 65534
    gid 65534

defaults api
    mode tcp
    log global
    # Watches and exec sessions are idle for hours.
    timeout client 24h
    timeout server 24h
    timeout client-fin 30s
    timeout server-fin 30s
    timeout connect 1s
    timeout check 5s
    timeout queue 30s
    retries 3
    option redispatch 1

frontend kube-api from api
    bind 127.0.0.1:{LOCAL_PORT}
    default_backend kube-api

frontend health from api
    mode http
    timeout client 10s
    bind 127.0.0.1:{HEALTH_PORT}
    monitor-uri /healthz
"""


def render_backends(servers: Mapping[str, str], tls_directory: str) -> str:
    """`servers` maps node names to addresses. Equal input gives equal bytes."""
    lines = [f"    server {name} {servers[name]}:{API_PORT}" for name in sorted(servers)]
    return f"""\
backend kube-api from api
    balance leastconn
    option httpchk
    http-check send meth GET uri /readyz ver HTTP/1.1 hdr host localhost
    http-check expect status 200
    # Keepalives and tcp-ut cut the connections to a dead host within seconds. Cutting them when
    # the check fails would also hit a server that is only finishing its requests.
    option srvtcpka
    srvtcpka-idle 5s
    srvtcpka-intvl 2s
    srvtcpka-cnt 3
    default-server tcp-ut 10s check inter 1s fastinter 250ms fall 2 rise 2
    default-server check-ssl verify required ca-file {tls_directory}/ca.crt
    default-server crt {tls_directory}/check.pem
""" + "".join(f"{line}\n" for line in lines)
