ARG BASE
FROM ${BASE} AS payload
ARG APT_MIRROR
ARG FROM_DEBIAN
COPY install-packages.sh /usr/lib/lbforge/
RUN /usr/lib/lbforge/install-packages.sh ca-certificates catatonit patchelf \
      ${FROM_DEBIAN:+containerd containernetworking-plugins runc}

COPY fetched/ /
COPY carry-libraries.sh check-version.sh pod-image.sh runtime-payload.sh /usr/lib/lbforge/
ARG TAG
ARG CONTAINERD_VERSION
ARG RUNC_VERSION
ARG CNI_VERSION
ARG COREDNS_VERSION
RUN /usr/lib/lbforge/runtime-payload.sh "/opt/lbforge/runtime-$TAG"

FROM ${BASE}
COPY --from=payload /usr/share/lbforge/ /usr/share/lbforge/
COPY --from=payload /payload/ /payload/
