#!/bin/sh
# A pipeline's jobs. They need cluster.yml, with each host's host_key, and a private key in SSH_KEY.
#
#   cluster.sh review    shows what an upgrade would do; fails only if it would be refused
#   cluster.sh upgrade   rolls the cluster to the file
#   cluster.sh drift     fails if the cluster does not match the file, or is not healthy
set -eu

# An agent holds the key, so that it is never on the runner's disk.
eval "$(ssh-agent -s)" >/dev/null
trap 'ssh-agent -k >/dev/null' EXIT
printf '%s\n' "${SSH_KEY:?set it to the private key}" | tr -d '\r' | ssh-add -q -
unset SSH_KEY

run() {
    lbforge "$@" --recover-state --ssh-agent-auth --strict-host-keys
}

case ${1:-} in
review)
    run plan --upgrade --check || [ $? -eq 4 ]
    ;;
upgrade)
    run upgrade
    run plan --check
    ;;
drift)
    run plan --check
    run status
    ;;
*)
    echo "usage: $0 review|upgrade|drift" >&2
    exit 2
    ;;
esac
