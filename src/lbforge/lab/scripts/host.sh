#!/bin/sh
# A lab host's init: sshd and dockerd on their default settings, restarted as systemd would.
. /etc/lab/services.sh

[ ! -e /etc/lab/runc.sh ] || install /etc/lab/runc.sh /usr/local/sbin/runc
supervise /usr/sbin/sshd -D -e
supervise dockerd
until [ -e /run/sshd.pid ] && docker version > /dev/null 2>&1; do sleep 0.1; done
ready
