#!/bin/bash
# Runs keepalived, and does what it cannot do for itself: it keeps the address on a lease that the
# kernel ends when this container dies, follows HAProxy's health and the list of peers, keeps out
# the adverts of strangers, and hands over gently.
#
# From the environment: ADDRESS (with its prefix length), PORT, INTERFACE (may be empty), NODE_IP,
# CHECK_PORT and CHECK_PATH (HAProxy's verdict), HEALTH_PORT, HANDOVER_TABLE, ADVERTS_TABLE,
# ADVERTS_TO and ROUTER_ID; and the files PEERS (from lbforge), NODES and STANDING (from the agent).
set -u
RUN=/run/keepalived
LEASE_SECONDS=3
TICK=0.2
# In ticks. A new HAProxy takes every server for ready until it has checked, so rising is slow.
RISE=10
FALL=2
# All API servers are unready while etcd elects a leader. Letting go for that would only reset the
# clients' connections.
FALL_UNREADY=20
# After a boot, the agent gets this long to learn of new nodes, or that this host was removed.
RISE_WITHOUT_AGENT=60
# A firewall's reload may flush the whole ruleset.
CHECK_FILTER=10
ip=${ADDRESS%/*}
case $ip in *:*) family=6 nft_family=ip6 ;; *) family=4 nft_family=ip ;; esac

say() { echo "lbforge: $*" >&2; }
pause() { read -r -t "$1" -u "$never"; }
# Into the variable $1, with no fork. A missing file counts as empty.
slurp() { printf -v "$1" ''; IFS= read -r -d '' "$1" <"$2"; } 2>/dev/null

# Answers one HTTP request. Unfit is HAProxy's fault, and no reason to replace keepalived.
report() {
    while read -r -t 2 line && [ "${#line}" -gt 1 ]; do :; done
    local state=$(<"$RUN/state") verdict=$(<"$RUN/verdict") status="503 Unavailable"
    case $state/$verdict in MASTER/* | BACKUP/* | FAULT/unfit) status="200 OK" ;; esac
    printf 'HTTP/1.0 %s\r\n\r\nVRRP state %s\n' "$status" "$state"
}

find_interfaces() {
    advert_interface=$(ip -o -4 address show to "$NODE_IP/32" | awk '{ print $2; exit }')
    address_interface=${INTERFACE:-$(
        ip -o "-$family" route show match "$ip" |
            awk '$1 ~ "/" && $2 == "dev" { split($1, net, "/"); print net[2], $3 }' |
            sort -s -k1,1nr | awk '{ print $2; exit }'
    )}
    [ -n "$advert_interface" ] || { say "no interface has this node's address $NODE_IP"; exit 1; }
    [ -n "$address_interface" ] || { say "no interface is on the subnet of $ip"; exit 1; }
}

# Leaves HAProxy's answer, if there is one, in $status.
haproxy_serves() {
    local connection
    status=
    { exec {connection}<>"/dev/tcp/127.0.0.1/$CHECK_PORT"; } 2>/dev/null || return 1
    printf 'GET %s HTTP/1.0\r\n\r\n' "$CHECK_PATH" >&"$connection"
    read -r -t 2 -u "$connection" _ status _
    exec {connection}>&-
    [ "$status" = 200 ]
}

follow_haproxy() {
    local passed=0 failed=0 verdict= now status fall rise standing
    trap '' PIPE
    while :; do
        if haproxy_serves; then ((passed++, failed = 0)); else ((failed++, passed = 0)); fi
        now=$verdict
        if [ -e "$NODES" ]; then rise=$RISE; else rise=$RISE_WITHOUT_AGENT; fi
        ((passed < rise)) || now=fit
        if [ "$verdict/$status" = fit/503 ]; then fall=$FALL_UNREADY; else fall=$FALL; fi
        ((failed < fall)) || now=unfit
        # For good: if the host is added again, it may be with other roles.
        slurp standing "$STANDING"
        [[ $verdict != removed && $standing != removed* ]] || now=removed
        if [ "$now" != "$verdict" ]; then
            verdict=$now
            if [ "$verdict" = removed ]; then
                say "this host was removed from the cluster"
            else
                say "this host is $verdict to hold $ip, going by its HAProxy"
            fi
            echo "$verdict" >"$RUN/verdict"
            if [ "$verdict" = fit ]; then echo 0; else echo 1; fi >"$RUN/unfit"
        fi
        pause "$TICK"
    done
}

list_filter() { nft list chain ip "$ADVERTS_TABLE" input 2>/dev/null; }

# Not keepalived's check_unicast_src, which knows only the peers, and nothing of multicast.
# The strangers are noted for the agent: they may be the cluster, restored onto other hosts.
filter_adverts() {
    local listed=${peers%%$'\n'*} adverts="ip protocol 112 ip daddr $ADVERTS_TO @th,8,8 $ROUTER_ID"
    local senders=(${listed#*senders} $nodes) IFS=,
    [ "$ADVERTS_TO" = "$NODE_IP" ] || adverts+=" iifname \"$advert_interface\""
    nft -f - <<-END
		table ip $ADVERTS_TABLE
		delete table ip $ADVERTS_TABLE
		table ip $ADVERTS_TABLE {
		    set nodes { typeof ip saddr; elements = { ${senders[*]} }; }
		    set strangers { typeof ip saddr; size 8; flags dynamic, timeout; timeout 15s; }
		    chain input {
		        type filter hook input priority -10;
		        $adverts ip saddr != @nodes update @strangers { ip saddr }
		        $adverts ip saddr != @nodes drop
		    }
		}
	END
}

copy_peers() { printf %s "$peers" >"$RUN/peers.draft" && mv "$RUN/peers.draft" "$RUN/peers.conf"; }

# By itself, as whoever writes a file may not live to send a signal.
follow_members() {
    local ticks=0 new_peers new_nodes
    # A signal that comes before keepalived has started would end it.
    until [ -e "$RUN/vrrp.pid" ]; do pause "$TICK"; done
    while :; do
        pause "$TICK"
        slurp new_peers "$PEERS"
        slurp new_nodes "$NODES"
        [ -n "$new_peers" ] || new_peers=$peers # It is being written.
        if [ "$new_peers" != "$peers" ]; then
            peers=$new_peers nodes=$new_nodes
            filter_adverts
            copy_peers && kill -HUP "$keepalived" || return
        elif [ "$new_nodes" != "$nodes" ]; then
            nodes=$new_nodes
            filter_adverts
        elif ((++ticks % CHECK_FILTER == 0)) && [[ $(list_filter) != *drop* ]]; then
            filter_adverts
        fi
    done
}

# Goes by keepalived's word, not by the interface: a renewal can bring back a removed address.
keep_lease() {
    local state= event= part
    while :; do
        if IFS= read -r -t 0.5 -u "$events" part; then
            if [[ $event$part =~ \ (MASTER|BACKUP|FAULT|STOP)\  ]]; then
                state=${BASH_REMATCH[1]}
                echo "$state" >"$RUN/state"
                [ "$state" = MASTER ] || drop_address
            fi
            event=
        else
            event+=$part # The time may run out in the middle of a line.
        fi
        [ "$state" != MASTER ] || renew_address
    done
}

renew_address() {
    local options=(valid_lft "$LEASE_SECONDS" preferred_lft 0)
    [ "$family" = 4 ] || options+=(nodad noprefixroute)
    ip address replace "$ADDRESS" dev "$address_interface" "${options[@]}"
}

drop_address() { ip address delete "$ADDRESS" dev "$address_interface" 2>/dev/null; }

clients() {
    ss -Hnt state established state syn-recv src "[$ip]:$PORT" | awk '{ print $NF }' | sort
}

# A TCP connection cannot follow the address. So those that are open get time to finish, and the
# last new ones are held back: their next SYN, a second later, reaches the next holder.
finish_requests() {
    local lasting=$(clients) deadline=$((SECONDS + 6))
    say "letting open requests finish before $ip moves"
    while [ -n "$lasting" ] && ((SECONDS < deadline)); do
        pause 0.1
        lasting=$(comm -12 <(echo "$lasting") <(clients))
    done
    nft -f - <<-END
		table $nft_family $HANDOVER_TABLE {
		    set held { typeof $nft_family daddr; timeout 3s; elements = { $ip }; }
		    chain input {
		        type filter hook input priority -10;
		        $nft_family daddr @held tcp dport $PORT tcp flags & (syn | ack) == syn drop
		    }
		}
	END
    deadline=$((${EPOCHREALTIME/./} + 600000))
    while ((${EPOCHREALTIME/./} < deadline)) && comm -13 <(echo "$lasting") <(clients) | grep -q .; do
        pause 0.02
    done
}

clean_up() {
    drop_address
    nft delete table "$nft_family" "$HANDOVER_TABLE" 2>/dev/null
    nft delete table ip "$ADVERTS_TABLE" 2>/dev/null
}

hand_over() {
    trap '' TERM INT HUP
    [ "$(<"$RUN/state")" != MASTER ] || finish_requests
    # Its last advert tells the others to take over at once.
    kill -TERM "$keepalived"
    wait "$keepalived"
    leave 0
}

leave() {
    kill -KILL $(jobs -p) 2>/dev/null
    wait 2>/dev/null
    clean_up
    exit "$1"
}

if [ "${1:-}" = report ]; then
    report
    exit
fi

find_interfaces
clean_up
rm -rf "$RUN"
mkdir -p "$RUN"
mkfifo "$RUN/events" "$RUN/never"
exec {events}<>"$RUN/events" {never}<>"$RUN/never"
echo 1 >"$RUN/unfit"
echo unknown | tee "$RUN/state" >"$RUN/verdict"
cat >"$RUN/keepalived.conf" <<END
\$ADVERT_INTERFACE=$advert_interface
\$ADDRESS_INTERFACE=$address_interface
\$RUN=$RUN
include ${0%/*}/keepalived.conf
END
slurp peers "$PEERS"
slurp nodes "$NODES"
copy_peers && filter_adverts || { say "cannot filter adverts, which needs nftables"; exit 1; }

follow_haproxy &
keep_lease &
socat "TCP4-LISTEN:$HEALTH_PORT,bind=127.0.0.1,reuseaddr,fork" "EXEC:$0 report" &
keepalived --vrrp --dont-fork --dont-respawn --log-console --no-syslog \
    --use-file "$RUN/keepalived.conf" --pid "$RUN/main.pid" --vrrp_pid "$RUN/vrrp.pid" &
keepalived=$!
follow_members &

trap hand_over TERM INT
trap : HUP
# If any of the five ends, so does the container, and Docker starts it afresh.
while [ "$(jobs -pr | wc -l)" = 5 ]; do wait -n; done
say "keepalived or one of its helpers has ended"
leave 1
