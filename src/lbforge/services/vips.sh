#!/bin/bash
# Runs what serves this node's load-balanced addresses, from the files that the agent offers in
# SHARED. A part runs while its file exists, and reloads when the file is replaced. SHARED is in
# /run, so the last good files outlast the agent and the API, but not a reboot.
#
# From the environment: SHARED, HEALTH_PORT and RULES_TABLE.
set -u
# A hard link to each file that is in force, which also says what to clean up after a kill.
LOADED=$SHARED/loaded
RUN=/run/vips
PARTS=(ipvs proxy rules vrrp)
TICK=0.25
RETRY_SECONDS=2
declare -A pid=() retry_at=()

say() { echo "lbforge: $*" >&2; }
is_running() { [ -n "${pid[$1]:-}" ] && kill -0 "${pid[$1]}" 2>/dev/null; }

# Answers one HTTP request.
report() {
    while read -r -t 2 line && [ "${#line}" -gt 1 ]; do :; done
    if failures=$(cat "$RUN"/*.failed 2>/dev/null); then
        printf 'HTTP/1.0 503 Unavailable\r\n\r\n%s\n' "$failures"
    else
        printf 'HTTP/1.0 200 OK\r\n\r\nok\n'
    fi
}

fail() {
    say "$1: $2"
    echo "$1: $2" >"$RUN/$1.failed"
    retry_at[$1]=$((SECONDS + RETRY_SECONDS))
}

# A signal that comes before the child has started would be lost.
await() {
    local deadline=$((SECONDS + 30))
    while [ ! -e "$2" ] && is_running "$1" && ((SECONDS < deadline)); do sleep 0.02; done
    is_running "$1" || { echo "it did not start; see the container's log" && false; }
}

# Each load_ function starts or reloads its part, and prints what went wrong.
load_keepalived() {
    if is_running "$1"; then
        kill -HUP "${pid[$1]}"
    else
        rm -f "$RUN/$1".*pid
        keepalived "$2" "$3" "$RUN/$1.child-pid" --pid "$RUN/$1.pid" --use-file "$LOADED/$1.conf" \
            --dont-fork --dont-respawn --log-console --no-syslog >&2 {bell}>&- &
        pid[$1]=$!
        await "$1" "$RUN/$1.child-pid"
    fi
}

# Two processes, so that a change of endpoints never reloads the one that holds the addresses.
load_vrrp() { load_keepalived vrrp --vrrp --vrrp_pid; }
load_ipvs() { load_keepalived ipvs --check --checkers_pid; }
load_rules() { nft -f "$LOADED/rules.conf" 2>&1; }

load_proxy() {
    if is_running proxy; then
        local answer=$(socat -t 30 - "UNIX:$RUN/proxy.sock" <<<reload 2>&1)
        [[ $answer == Success=1* ]] || { grep -v NOTICE <<<"$answer" && false; }
    else
        rm -f "$RUN/proxy.sock"
        haproxy -W -db -S "$RUN/proxy.sock,mode,600" -f "$LOADED/proxy.conf" >&2 {bell}>&- &
        pid[proxy]=$!
        await proxy "$RUN/proxy.sock"
    fi
}

stop() {
    # keepalived's last adverts tell the standbys to take over at once.
    ! is_running "$1" || { kill -TERM "${pid[$1]}" && wait "${pid[$1]}"; }
    pid[$1]=
}

# Each unload_ function also removes what a killed process left, and nothing of anyone else's.
unload_vrrp() {
    stop vrrp
    sed -n 's|^ *\([^ ]*/[0-9]* dev [^ ]*\)$|address delete \1|p' "$LOADED/vrrp.conf" |
        ip -force -batch - 2>/dev/null
}

unload_ipvs() {
    stop ipvs
    awk '$1 == "virtual_server" { where = ($2 ~ ":" ? "[" $2 "]" : $2) ":" $3 }
        $1 == "protocol" { print "-D --" tolower($2) "-service", where }' "$LOADED/ipvs.conf" |
        ipvsadm --restore 2>/dev/null
}

unload_rules() { nft delete table inet "$RULES_TABLE" 2>/dev/null; }

# Open connections finish in their own time.
unload_proxy() {
    ! is_running proxy || kill -USR1 "${pid[proxy]}"
    pid[proxy]=
}

unload() {
    [ -e "$LOADED/$1.conf" ] || return 0
    "unload_$1"
    rm -f "$LOADED/$1.conf"
}

follow() {
    local part=$1 offered=$SHARED/$1.conf loaded=$LOADED/$1.conf
    if [ -n "${pid[$part]:-}" ] && ! is_running "$part"; then
        fail "$part" "it has ended"
        unload "$part"
    fi
    if [ ! -e "$offered" ]; then
        unload "$part"
    elif [ "$offered" -ef "$loaded" ] && [ ! -e "$RUN/$part.failed" ]; then
        return
    elif ((SECONDS < ${retry_at[$part]:-0})); then
        return
    else
        [ "$offered" -ef "$loaded" ] || ln -f "$offered" "$loaded" || return
        "load_$part" >"$RUN/said" || { fail "$part" "$(<"$RUN/said")" && return; }
    fi
    [ ! -e "$RUN/$part.failed" ] || rm "$RUN/$part.failed"
}

unload_all() { for part in vrrp rules proxy ipvs; do unload "$part"; done; }

if [ "${1:-}" = report ]; then
    report
    exit
fi

rm -rf "$RUN"
mkdir -p "$RUN" "$LOADED"
[ -p "$SHARED/bell" ] || mkfifo -m 600 "$SHARED/bell"
unload_all
socat "TCP4-LISTEN:$HEALTH_PORT,bind=127.0.0.1,reuseaddr,fork" "EXEC:$0 report" &
pid[health]=$!
exec {bell}<>"$SHARED/bell"

stopping= rules_due=0
trap 'stopping=yes' TERM INT
while [ -z "$stopping" ] && is_running health; do
    # A firewall's reload may have flushed the whole ruleset.
    if ((SECONDS >= rules_due)) && [ -e "$LOADED/rules.conf" ]; then
        rules_due=$((SECONDS + 3))
        [[ $(nft list chain inet "$RULES_TABLE" input 2>/dev/null) == *return* ]] || unload rules
    fi
    for part in "${PARTS[@]}"; do follow "$part"; done
    read -r -t "$TICK" -u "$bell"
done
unload_all
[ -n "$stopping" ]
