# Prints what an unprivileged user can see of a host, as "key value" lines. Changes nothing.
docker_socket=$1 internal_address=$2 marker=$3 etcd_data=$4 kubelet_root=$5 snapshots=$6
export LC_ALL=C

date '+clock %s'
command -v docker >/dev/null && echo "docker_cli yes"
[ -e "$docker_socket" ] && echo "docker_socket present"
[ -w "$docker_socket" ] && echo "docker_socket writable"
[ -r "$marker" ] && echo "cluster_id $(cat "$marker")"

find_nearest() {
    nearest=$1
    while [ ! -d "$nearest" ]; do
        case $nearest in /*/*) nearest=${nearest%/*} ;; *) nearest=/ ;; esac
    done
}
find_nearest "$etcd_data"
if [ -d "$etcd_data/member" ]; then
    echo "etcd_data present"
elif [ ! -x "$nearest" ]; then
    echo "etcd_data hidden"
fi
find_nearest "$snapshots"
[ -d "$snapshots" ] || [ ! -x "$nearest" ] && echo "snapshots possible"
for path in /etc/kubernetes/kubelet.conf /etc/kubernetes/ssl/kube-ca.pem "$kubelet_root/kubeadm-flags.env"; do
    [ -e "$path" ] && echo "foreign_file $path"
done

find_nearest "$kubelet_root"
df -Pk "$nearest" | { read -r _ && read -r _ _ _ free _ && echo "free_kib $free"; }

case $internal_address in
*[!0-9.]*)
    getent ahostsv4 "$internal_address" 2>/dev/null | while read -r address _; do
        echo "resolved $address"
    done
    ;;
*) echo "resolved $internal_address" ;;
esac
set -- $SSH_CONNECTION
echo "ssh_address $3"

# One process for all these files, as starting processes is most of what this script costs.
awk '
function next_line(file) { return (getline <file) > 0 }
function copy(file, key) { while (next_line(file)) if ($1 != "Iface") print key, $0 }
function ports(file, key, state) {
    next_line(file)
    while (next_line(file))
        if ($4 == state) { sub(/.*:/, "", $2); print key, $2 }
        else if (key == "tcp") break # Listeners come first, and a busy host has many more lines.
}
BEGIN {
    ports("/proc/net/tcp", "tcp", "0A"); ports("/proc/net/tcp6", "tcp", "0A")
    ports("/proc/net/udp", "udp", "07"); ports("/proc/net/udp6", "udp", "07")
    while (next_line("/proc/net/fib_trie")) { if (/32 host LOCAL/) print "address", last; last = $2 }
    copy("/proc/net/if_inet6", "address6")
    if (!next_line("/proc/sys/net/ipv6/conf/default/disable_ipv6") || $0 != 0) print "ipv6 disabled"
    copy("/proc/net/route", "route")
    copy("/proc/net/ipv6_route", "route6")
    while (next_line("/proc/self/status")) if (/^CapBnd/) print "capabilities", $2
    next_line("/proc/swaps")
    while (next_line("/proc/swaps")) print "swap", $1
    if (next_line("/sys/fs/selinux/enforce") && /1/) print "selinux enforcing"

    resolv_conf = "/etc/resolv.conf"; behind_stub = "/run/systemd/resolve/resolv.conf"
    while (next_line(resolv_conf)) if (/^nameserver[ \t]+127\.0\.0\.53/) has_stub = 1
    close(resolv_conf)
    if (has_stub && (getline <behind_stub) >= 0) resolv_conf = behind_stub
    close(behind_stub)
    print "resolv_conf", resolv_conf
    while (next_line(resolv_conf)) if ($1 == "nameserver") print "name_server", $2
}'

# Debian leaves these out of an ordinary user's PATH.
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin
ip -o -4 address show 2>/dev/null | while read -r _ link _ address _; do
    read -r mtu 2>/dev/null <"/sys/class/net/$link/mtu" && echo "mtu ${address%/*} $mtu"
done
echo "iptables $(iptables --version 2>/dev/null)"
printf 'open_files ' && ulimit -Hn || echo
case $(ls -l /proc/sys/net/netfilter/nf_conntrack_max 2>/dev/null) in
-r--*) echo "conntrack read-only" ;;
esac

# Without both lists, a module that is built in cannot be told from one that is missing.
read -r release 2>/dev/null </proc/sys/kernel/osrelease
modules=/lib/modules/$release
if [ -r "$modules/modules.dep" ] && [ -r "$modules/modules.builtin" ]; then
    for module in br_netfilter bridge veth vxlan; do
        [ -d "/sys/module/$module" ] ||
            grep -q "^[^:]*/$module\.ko" "$modules/modules.dep" "$modules/modules.builtin" ||
            echo "missing_module $module"
    done
fi
echo "end yes"
