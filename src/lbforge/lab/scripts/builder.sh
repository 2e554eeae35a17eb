#!/bin/sh
# The image builder's init. Told to use no bridge, dockerd deletes any docker0 that it can see,
# so it is kept off the real machine's network. Containers on the "host" network inherit
# containerd's, which is the real one.
containerd &
timeout 30 sh -c "until [ -S /run/containerd/containerd.sock ]; do sleep 0.05; done"
unshare --net dockerd --containerd=/run/containerd/containerd.sock --bridge=none \
    --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false --shutdown-timeout=2 &
dockerd=$!
(
    until docker version > /dev/null 2>&1; do
        kill -0 "$dockerd" || { kill $$; exit; }
        sleep 0.1
    done
    touch /run/lab/ready
) &

# Standard input closes when the process that started the builder is done with it, or dies.
read -r _
kill "$dockerd"
wait "$dockerd"
