#!/bin/sh
# The first process of a lab machine: mounts what a kernel would provide, then becomes its init.
# Starts in new namespaces, in the machine's directory, with the Debian tree as its argument.
set -eu
tree=$1

# /proc is still the caller's, so this is the pid that the caller sees. It answers once it has
# recorded the pid and plugged the network in.
read -r pid _ < /proc/self/stat
echo "$pid"
exec >&2
read -r _

# Relative paths keep the user's commas and colons out of the overlay's options. Only /usr is an
# overlay, because Docker and containerd cannot stack theirs on another.
mount --bind root root
mount --bind -o ro "$tree/usr" root/usr
mount -t overlay -o lowerdir=root/usr,upperdir=usr,workdir=usr.work overlay root/usr || {
    echo "the lab's directory must be on a file system that overlayfs can write to, such as ext4"
    exit 1
}
cd root
if [ -d /lib/modules ]; then
    mkdir -p usr/lib/modules
    mount --bind -o ro /lib/modules usr/lib/modules
fi

mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t tmpfs -o mode=755 tmpfs run
mount -t tmpfs -o mode=755 tmpfs dev
mkdir run/lab run/lock run/sshd dev/net dev/pts dev/shm
for device in null zero full random urandom tty kmsg fuse net/tun; do
    [ ! -c "/dev/$device" ] || cp -a "/dev/$device" "dev/$device"
done
mount -t devpts -o newinstance,ptmxmode=666,mode=620,gid=5 devpts dev/pts
mount -t tmpfs tmpfs dev/shm
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr

if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
    mount -t cgroup2 cgroup2 sys/fs/cgroup
    # A cgroup that hands controllers down may hold no process itself.
    mkdir sys/fs/cgroup/init.scope
    echo 0 > sys/fs/cgroup/init.scope/cgroup.procs
    for controller in $(cat sys/fs/cgroup/cgroup.controllers); do
        echo "+$controller" > sys/fs/cgroup/cgroup.subtree_control
    done
else
    mount -t tmpfs -o mode=755 tmpfs sys/fs/cgroup
    while IFS=: read -r _ controllers _; do
        name=${controllers#name=}
        [ -n "$name" ] && [ -d "/sys/fs/cgroup/$name" ] || continue
        mkdir "sys/fs/cgroup/$name"
        [ "$name" = "$controllers" ] || controllers=none,$controllers
        mount -t cgroup -o "$controllers" cgroup "sys/fs/cgroup/$name"
        case $name in *,*)
            ln -s "$name" "sys/fs/cgroup/${name%,*}"
            ln -s "$name" "sys/fs/cgroup/${name#*,}"
        esac
    done < /proc/self/cgroup
fi

# These are not namespaced. Kubelet sets them (an oops would then reboot the real machine) and
# tells a reboot by boot_id, so each lab machine gets stand-ins.
for key in kernel/panic kernel/panic_on_oops kernel/keys/root_maxbytes kernel/keys/root_maxkeys \
    vm/overcommit_memory vm/panic_on_oom kernel/random/boot_id; do
    [ -e "proc/sys/$key" ] || continue
    cat "proc/sys/$key" > "run/lab/${key##*/}"
    mount --bind "run/lab/${key##*/}" "proc/sys/$key"
done
cat proc/sys/kernel/random/uuid > run/lab/boot_id

pivot_root . mnt
cd /
umount --lazy /mnt
mount --make-rshared /
exec tini -- /bin/sh /etc/lab/init.sh
