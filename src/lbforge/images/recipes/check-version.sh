#!/bin/sh
# Usage: check-version.sh VERSION COMMAND...
# Fails unless COMMAND runs and the first version it prints is VERSION. With FROM_DEBIAN set, a
# newer patch of the same minor passes too. What was found goes to /usr/share/lbforge/versions.
set -eu

wanted=${1#v}
shift
if ! output=$("$@" 2>&1 </dev/null); then
    echo "'$*' does not run: $output" >&2
    exit 1
fi
found=$(echo "$output" | grep -oE '[0-9]+\.[0-9]+\.[0-9]+' | head -n 1)

if [ "$found" != "$wanted" ]; then
    if [ -z "${FROM_DEBIAN:-}" ] || [ "${found%.*}" != "${wanted%.*}" ] ||
        [ "${found##*.}" -lt "${wanted##*.}" ]; then
        echo "'$*' reports version ${found:-(none)}, not $wanted" >&2
        exit 1
    fi
fi
mkdir -p /usr/share/lbforge
echo "$found $*" >>/usr/share/lbforge/versions
