ARG BASE
FROM ${BASE} AS programs
ARG APT_MIRROR
ARG FROM_DEBIAN
COPY install-packages.sh /usr/lib/lbforge/
RUN [ -z "$FROM_DEBIAN" ] || { \
      /usr/lib/lbforge/install-packages.sh etcd-client etcd-server \
      && cp /usr/bin/etcd /usr/bin/etcdctl /usr/bin/etcdutl /usr/local/bin/; }
COPY fetched/ /

FROM ${BASE}
COPY --from=programs /usr/local/bin/etcd /usr/local/bin/etcdctl /usr/local/bin/etcdutl \
     /usr/local/bin/
COPY check-version.sh /usr/lib/lbforge/
ARG FROM_DEBIAN
ARG ETCD_VERSION
RUN /usr/lib/lbforge/check-version.sh "$ETCD_VERSION" etcd --version \
 && /usr/lib/lbforge/check-version.sh "$ETCD_VERSION" etcdctl version \
 && /usr/lib/lbforge/check-version.sh "$ETCD_VERSION" etcdutl version
