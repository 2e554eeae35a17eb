#!/bin/sh
# For a privileged container Docker 20.10 asks for every capability, and fails where the lab's
# machine is itself denied one. This takes those out of the request, as later Dockers do.
set -eu

previous= request=
for argument; do
    case $previous in
    --bundle) request=$argument/config.json ;;
    --process) request=$argument ;;
    esac
    previous=$argument
done
if [ -n "$request" ]; then
    held=$(setpriv --dump | sed -n 's/^Capability bounding set: //p')
    for name in $(setpriv --list-caps); do
        case ",$held," in
        *",$name,"*) ;;
        *) sed -i "s/\"CAP_$name\",//gI; s/,\"CAP_$name\"//gI" "$request" ;;
        esac
    done
fi
exec /usr/sbin/runc "$@"
