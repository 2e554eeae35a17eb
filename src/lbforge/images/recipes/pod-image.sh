#!/bin/sh
# Usage: pod-image.sh ROOT NAME ENTRYPOINT_JSON ARCHIVE
# Packs the tree at ROOT as a one-layer image that runs unprivileged, for `ctr images import`.
set -eu

root=$1 name=$2 entrypoint=$3 archive=$4
work=$(mktemp -d)
pack() { tar --create --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner "$@"; }

pack --file "$work/layer.tar" --directory "$root" .
cat >"$work/config.json" <<JSON
{
  "os": "linux",
  "architecture": "$(dpkg --print-architecture)",
  "config": {"User": "65535:65535", "Entrypoint": $entrypoint},
  "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$work/layer.tar" | cut -c -64)"]}
}
JSON
cat >"$work/manifest.json" <<JSON
[{"Config": "config.json", "RepoTags": ["$name"], "Layers": ["layer.tar"]}]
JSON
pack --file "$archive" --directory "$work" config.json layer.tar manifest.json
rm -r "$work"
