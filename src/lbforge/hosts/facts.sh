# Prints what an unprivileged user can see of a host, as "key value" lines. Changes nothing.
docker_socket=$1 internal_address=$2 marker=$3 etcd_data=$4 kubelet_root=$5
export LC_ALL=C

echo "clock $(date +%s)"
command -v docker >/dev/null && echo "docker_cli yes"
[ -e "$docker_socket" ] && echo "docker_socket present"
[ -w "$docker_socket" ] && echo "docker_socket writable"
[ -r "$marker" ] && echo "cluster_id $(cat "$marker")"

nearest() {
    path=$1
    while [ ! -d "$path" ]; do path=$(dirname "$path"); done
    echo "$path"
}
if [ -d "$etcd_data/member" ]; then
    echo "etcd_data present"
elif [ ! -x "$(nearest "$etcd_data")" ]; then
    echo "etcd_data hidden"
fi
for path in /etc/kubernetes/kubelet.conf /etc/kubernetes/ssl/kube-ca.pem "$kubelet_root/kubeadm-flags.env"; do
    [ -e "$path" ] && echo "foreign_file $path"
done

df -Pk "$(nearest "$kubelet_root")" | awk 'NR == 2 { print "free_kib", $4 }'

cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | awk '$4 == "0A" { sub(/.*:/, "", $2); print "tcp", $2 }'
cat /proc/net/udp /proc/net/udp6 2>/dev/null | awk '$4 == "07" { sub(/.*:/, "", $2); print "udp", $2 }'
awk '/32 host LOCAL/ { print "address", last } { last = $2 }' /proc/net/fib_trie
sed 's/^/address6 /' /proc/net/if_inet6 2>/dev/null
[ "$(cat /proc/sys/net/ipv6/conf/default/disable_ipv6 2>/dev/null)" = 0 ] || echo "ipv6 disabled"
sed '1d; s/^/route /' /proc/net/route
sed 's/^/route6 /' /proc/net/ipv6_route 2>/dev/null
getent ahostsv4 "$internal_address" 2>/dev/null | awk '{ print "resolved", $1 }'
echo "$SSH_CONNECTION" | awk '{ print "ssh_address", $3 }'

# Debian leaves these out of an ordinary user's PATH.
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin
ip -o -4 address show 2>/dev/null | while read -r _ link _ address _; do
    read -r mtu 2>/dev/null <"/sys/class/net/$link/mtu" && echo "mtu ${address%/*} $mtu"
done
echo "iptables $(iptables --version 2>/dev/null)"
awk '/^CapBnd/ { print "capabilities", $2 }' /proc/self/status
echo "open_files $(ulimit -Hn)"
case $(ls -l /proc/sys/net/netfilter/nf_conntrack_max 2>/dev/null) in
-r--*) echo "conntrack read-only" ;;
esac
resolv_conf=/etc/resolv.conf behind_stub=/run/systemd/resolve/resolv.conf
if grep -qsE '^nameserver[[:blank:]]+127\.0\.0\.53' $resolv_conf && [ -e $behind_stub ]; then
    resolv_conf=$behind_stub
fi
echo "resolv_conf $resolv_conf"
awk '$1 == "nameserver" { print "name_server", $2 }' $resolv_conf 2>/dev/null

awk 'NR > 1 { print "swap", $1 }' /proc/swaps 2>/dev/null
grep -qs 1 /sys/fs/selinux/enforce && echo "selinux enforcing"
# Without both lists, a module that is built in cannot be told from one that is missing.
modules=/lib/modules/$(uname -r)
if [ -r "$modules/modules.dep" ] && [ -r "$modules/modules.builtin" ]; then
    for module in br_netfilter bridge veth vxlan; do
        [ -d "/sys/module/$module" ] ||
            grep -q "^[^:]*/$module\.ko" "$modules/modules.dep" "$modules/modules.builtin" ||
            echo "missing_module $module"
    done
fi
echo "end yes"
