#!/bin/sh
# Usage: carry-libraries.sh DIRECTORY FINAL_PATH PROGRAM...
# Copies the loader and libraries of each dynamic PROGRAM to DIRECTORY, and makes the program look
# for them at FINAL_PATH. A wrapper around the loader would not do: runc and the shim run
# /proc/self/exe again. Static programs are left alone.
set -eu

directory=$1 final=$2
shift 2
for program; do
    loader=$(patchelf --print-interpreter "$program" 2>/dev/null) || continue
    mkdir -p "$directory"
    cp --dereference "$loader" $(ldd "$program" | sed -n 's/.* => \(\/[^ ]*\) .*/\1/p' |
        grep -vF "${loader##*/}") "$directory"
    # RPATH, unlike RUNPATH, also serves the libraries' own needs and outranks LD_LIBRARY_PATH.
    patchelf --force-rpath --set-rpath "$final" "$program"
    # Second, and by itself: patchelf 0.18 otherwise leaves a containerd that crashes at start.
    patchelf --set-interpreter "$final/${loader##*/}" "$program"
done
