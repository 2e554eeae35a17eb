#!/bin/sh
# One directory for each iptables backend, so that PATH can choose the one the host uses.
set -eu

for backend in legacy nft; do
    mkdir -p "/opt/iptables/$backend"
    for name in iptables ip6tables; do
        for suffix in "" -save -restore; do
            ln -s "/usr/sbin/xtables-$backend-multi" "/opt/iptables/$backend/$name$suffix"
        done
    done
    test -x "/opt/iptables/$backend/iptables"
done
