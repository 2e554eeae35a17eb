#!/bin/sh
# Usage: runtime-payload.sh HOME
# Completes /payload, which hosts copy to HOME and run there, and proves that it needs nothing else.
set -eu
PATH=/usr/lib/lbforge:$PATH
home=$1
plugins="bandwidth bridge host-local loopback portmap"

mkdir -p /payload/bin /payload/cni /payload/images
if [ -n "${FROM_DEBIAN:-}" ]; then
    cp /usr/bin/containerd /usr/bin/containerd-shim-runc-v2 /usr/bin/ctr /usr/sbin/runc /payload/bin/
    for plugin in $plugins; do cp "/usr/lib/cni/$plugin" /payload/cni/; done
fi
carry-libraries.sh /payload/lib "$home/lib" /payload/bin/* /payload/cni/*

# A root with no C library stands in for a host with any.
mkdir -p "/bare$home"
cp -R /payload/. "/bare$home"
for program in containerd ctr; do
    check-version.sh "$CONTAINERD_VERSION" chroot /bare "$home/bin/$program" --version
done
check-version.sh "$CONTAINERD_VERSION" chroot /bare "$home/bin/containerd-shim-runc-v2" -v
check-version.sh "$RUNC_VERSION" chroot /bare "$home/bin/runc" --version
for plugin in $plugins; do
    if [ -n "${FROM_DEBIAN:-}" ]; then
        CNI_COMMAND=VERSION chroot /bare "$home/cni/$plugin" </dev/null
    else
        check-version.sh "$CNI_VERSION" chroot /bare "$home/cni/$plugin"
    fi
done
if [ -n "${FROM_DEBIAN:-}" ]; then
    # Debian builds the plugins without their version.
    check-version.sh "$CNI_VERSION" dpkg-query --show containernetworking-plugins
fi

mkdir -p /pods/pause
cp /usr/bin/catatonit /pods/pause/pause
carry-libraries.sh /pods/pause/lib /lib /pods/pause/pause
chroot --userspec=65535:65535 /pods/pause /pause --version
pod-image.sh /pods/pause localhost/lbforge/pause:1 '["/pause", "-P"]' /payload/images/pause.tar

install -D -m 644 /etc/ssl/certs/ca-certificates.crt /pods/coredns/etc/ssl/certs/ca-certificates.crt
carry-libraries.sh /pods/coredns/lib /lib /pods/coredns/coredns
FROM_DEBIAN='' check-version.sh "$COREDNS_VERSION" \
    chroot --userspec=65535:65535 /pods/coredns /coredns -version
pod-image.sh /pods/coredns "localhost/lbforge/coredns:$COREDNS_VERSION" '["/coredns"]' \
    /payload/images/coredns.tar
rm -r /bare /pods
