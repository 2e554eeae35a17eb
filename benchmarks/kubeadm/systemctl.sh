#!/bin/sh
# What kubeadm and its driver ask of systemd, which lab hosts lack. It restarts nothing by itself.
set -eu
verb=$1 unit=${2:-}
home=/opt/kubeadm
pidfile=/run/$unit-for-kubeadm.pid

runs() { [ -e "$pidfile" ] && kill -0 "$(cat "$pidfile")" 2>/dev/null; }

start() {
    ! runs || return 0
    if [ "$unit" = containerd ]; then
        set -- --config="$home/containerd.toml"
    else
        . /var/lib/kubelet/kubeadm-flags.env
        set -- --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \
            --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS
    fi
    setsid "$unit" "$@" </dev/null >>"$home/$unit.log" 2>&1 &
    echo $! >"$pidfile"
}

stop() {
    ! runs || kill "$(cat "$pidfile")"
    while runs; do sleep 0.02; done
}

case $verb:$unit in
daemon-reload: | status:kubelet | is-enabled:kubelet) ;;
is-active:kubelet) runs && echo active ;;
start:kubelet | start:containerd) start ;;
stop:kubelet | stop:containerd) stop ;;
restart:kubelet) stop && start ;;
*) echo "Loaded: not-found" && exit 4 ;;
esac
