#!/busybox sh
# The first process of a virtual machine: mounts the disk, completes a new one, starts systemd.
set -e
/busybox mkdir -p /dev /root
/busybox mount -t devtmpfs dev /dev
for module in /*.ko; do /busybox insmod "$module"; done
/busybox mount -t ext4 /dev/vda /root
if [ ! -e /root/etc/lab/installed ]; then
    /busybox tar -xmf /files.tar -C /root
    /busybox sync
    : > /root/etc/lab/installed
    /busybox sync
fi
exec /busybox switch_root /root /sbin/init
