# Prints what only root can see of a host, as "key value" lines. Changes nothing.
# It runs the host's own programs, in a container that has the host's network.
export LC_ALL=C PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
exec 2>/dev/null

for file in /mnt/net.d/*; do
    [ ! -f "$file" ] || printf 'cni_file %s\n' "${file##*/}"
done
for program in iptables ip6tables; do
    "$program-save" -t filter | sed "s/^/$program /"
    "$program-save" -t nat | sed -n "s/^-A CNI-HOSTPORT-DNAT /host_port $program /p"
done
nft list tables | while read -r _ family table; do
    # These grow with the number of Services, or are ours.
    case $table in nat | kube-proxy | lbforge*) continue ;; esac
    listing=$(nft --json list table "$family" "$table") && printf 'nft %s\n' "$listing"
done
true
