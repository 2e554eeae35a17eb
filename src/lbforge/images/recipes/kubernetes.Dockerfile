ARG BASE
FROM ${BASE}
ARG APT_MIRROR
COPY install-packages.sh link-iptables.sh /usr/lib/lbforge/
RUN /usr/lib/lbforge/install-packages.sh ca-certificates conntrack ipset iptables kmod nftables \
 && /usr/lib/lbforge/link-iptables.sh

COPY fetched/ /
COPY check-version.sh /usr/lib/lbforge/
ARG KUBERNETES_VERSION
RUN for program in kube-apiserver kube-controller-manager kube-scheduler kube-proxy \
        /payload/bin/kubelet; do \
      /usr/lib/lbforge/check-version.sh "$KUBERNETES_VERSION" "$program" --version || exit; \
    done
