#!/bin/sh
# Installs those of the named Debian packages that the base lacks.
# This is the only step of any build that uses the network.
set -eu

missing=
for package; do
    status=$(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null || true)
    [ "$status" = installed ] || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

set -- --quiet --option Acquire::Retries=3 --option Acquire::Languages=none
if [ -n "${APT_MIRROR:-}" ]; then
    . /etc/os-release
    printf 'deb %s %s main\n' "$APT_MIRROR" "$VERSION_CODENAME" >/tmp/mirror.list
    set -- "$@" --option Dir::Etc::SourceList=/tmp/mirror.list --option Dir::Etc::SourceParts=-
fi

# Builds run on the host's network, where no package may start its service.
printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
chmod 755 /usr/sbin/policy-rc.d

export DEBIAN_FRONTEND=noninteractive
apt-get "$@" update --error-on=any
apt-get "$@" install --yes --no-install-recommends \
    --option Dpkg::Options::=--force-unsafe-io \
    --option 'Dpkg::Options::=--path-exclude=/usr/share/man/*' \
    --option 'Dpkg::Options::=--path-exclude=/usr/share/locale/*' \
    --option 'Dpkg::Options::=--path-exclude=/usr/share/doc/*' \
    --option 'Dpkg::Options::=--path-include=/usr/share/doc/*/copyright' \
    $missing
apt-get clean
rm -rf /var/lib/apt/lists/* /var/cache/debconf/*-old /tmp/mirror.list
