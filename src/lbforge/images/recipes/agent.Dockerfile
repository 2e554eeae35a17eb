ARG BASE
FROM ${BASE}
ARG APT_MIRROR
COPY install-packages.sh link-iptables.sh /usr/lib/lbforge/
# botocore describes every service of Amazon's, in 100 MB.
RUN /usr/lib/lbforge/install-packages.sh haproxy iproute2 iptables kmod python3 python3-pyroute2 \
      age ca-certificates ipvsadm nftables python3-botocore \
 && find /usr/lib/python3/dist-packages/botocore/data -mindepth 1 -maxdepth 1 -type d ! -name s3 \
      -exec rm -r {} + \
 && /usr/lib/lbforge/link-iptables.sh

ENV PYTHONUNBUFFERED=1
COPY lbforge/ /usr/lib/python3/dist-packages/lbforge/
RUN python3 -m compileall -q /usr/lib/python3/dist-packages/lbforge \
 && python3 -c "import lbforge.backup.s3.client, lbforge.agent.backup, lbforge.agent.clean, lbforge.agent.probe, lbforge.agent.run"
