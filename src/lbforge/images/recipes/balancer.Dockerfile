ARG BASE
FROM ${BASE}
ARG APT_MIRROR
COPY install-packages.sh /usr/lib/lbforge/
RUN /usr/lib/lbforge/install-packages.sh haproxy iproute2 ipvsadm keepalived nftables socat \
 && haproxy -v && keepalived --version && socat -V >/dev/null && ip -V && nft --version
