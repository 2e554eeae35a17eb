#!/bin/sh
# Installs the Debian or Ubuntu packages that the lab and the tests need, if any is missing.
# Arguments name further packages.
set -eu

missing=
for package in ca-certificates containernetworking-plugins debian-archive-keyring iproute2 \
    iptables mmdebstrap nftables openssh-client openssl python3-venv tinyproxy-bin "$@"; do
    status=$(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null || true)
    [ "$status" = installed ] || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

if [ "$(id -u)" != 0 ]; then
    echo "Not root, so not installing what the lab needs:$missing" >&2
    exit 0
fi
# One broken third-party source should not stop the install.
apt-get update --quiet || true
DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends $missing
