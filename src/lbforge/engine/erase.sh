# Erases a cluster from the host that it runs on, as root in the host's mount namespace.
# Arguments: the directory with the marker, then the other directories to erase.
set -eu
files=$1
shift

cluster_processes() {
    grep -lsE '^[0-9]+:[^:]*:/(kubepods|lbforge-shims)' /proc/[0-9]*/cgroup | cut -d/ -f3 || true
}

mounts_below() {
    while read -r _ _ _ _ point _; do
        # Spaces and the like are in octal, as \040; printf wants \0040.
        case $point in *\\*) point=$(printf '%b' "$(printf '%s' "$point" | sed 's/\\/\\0/g')") ;; esac
        case $point in "$1"?*) printf '%s\n' "$point" ;; esac
    done </proc/self/mountinfo | sort -r
}

unmount_below() {
    mounts_below "$1" | while read -r point; do
        umount "$point" 2>/dev/null || umount -l "$point" || true
    done
    # What is still mounted may be someone's persistent volume.
    left=$(mounts_below "$1")
    [ -z "$left" ] || { echo "still mounted: $left" >&2; exit 1; }
}

erase() {
    [ -d "$1" ] || return 0
    directory=$(readlink -f "$1")
    unmount_below "$directory/"
    find "$directory" -xdev -mindepth 1 -delete
    rmdir "$directory" 2>/dev/null || true # It may be a disk of its own.
}

tries=0
while pids=$(cluster_processes) && [ -n "$pids" ] && [ "$tries" -lt 30 ]; do
    kill -s KILL $pids 2>/dev/null || true
    tries=$((tries + 1))
    sleep 0.2
done

unmount_below /run/netns/cni-
rm -f /run/netns/cni-* /etc/cni/net.d/10-lbforge.conflist
rm -f /etc/docker/certs.d/*/lbforge.crt
for plugin in /opt/lbforge/*/cni/*; do
    ! cmp -s "$plugin" "/opt/cni/bin/${plugin##*/}" || rm -f "/opt/cni/bin/${plugin##*/}"
done
for directory in "$@"; do
    erase "$directory"
    case $directory in */lbforge/*) rmdir "${directory%/*}" 2>/dev/null || true ;; esac
done
rmdir /opt/cni/bin /opt/cni 2>/dev/null || true
# The containerd under Docker may watch this directory, and newer ones exit when it goes.
systemctl --quiet is-active containerd 2>/dev/null || rmdir /etc/cni/net.d /etc/cni 2>/dev/null || true

# systemd would otherwise make the cgroups again at its next reload.
[ ! -d /run/systemd/system ] || systemctl stop 'kubepods*.slice' || true
for group in /sys/fs/cgroup/kubepods* /sys/fs/cgroup/lbforge-shims \
    /sys/fs/cgroup/*/kubepods* /sys/fs/cgroup/*/lbforge-shims; do
    [ ! -d "$group" ] || find "$group" -depth -type d -exec rmdir {} + 2>/dev/null || true
done
erase "$files"
