# The pod's image itself. With no base and no packages, any host can build it without a network.
FROM scratch
COPY fetched/ /
USER 65532:65532
ENTRYPOINT ["/traefik"]
