# What hosts run to pass images on. It arrives on the shell's input, after a value for $socket and
# before a call. $token goes only to printf, which is built in, so that no process's arguments
# show it.
exec 2>&1
unset DOCKER_TLS DOCKER_TLS_VERIFY DOCKER_CONTEXT
export DOCKER_HOST="unix://$socket" NO_PROXY='*' no_proxy='*'

# Usage: saved [IMAGE...]
# Waits for a line before it saves. Then it passes on its input, as long as the workstation lives.
saved() {
    printf '%s\n' "$token" && read -r _ && { [ $# = 0 ] || docker save "$@"; } && cat
}

# Usage: serve NAME LABEL IMAGE PYTHON_ARGUMENT...
serve() {
    name=$1 label=$2
    shift 2
    docker run --interactive --rm --pull never --name "$name" --label "$label" \
        --network host --user 65534:65534 --cap-drop ALL --security-opt label=disable \
        --log-driver none --entrypoint python3 "$@"
    echo ended
}

# Usage: ask SECONDS WHAT
# Docker's client is the one program that every host has and that can open a connection.
ask() {
    printf '%s %s\n' "$token" "$2" |
        timeout "$1" docker --host "tcp://$source" --log-level fatal system dial-stdio
}

# Usage: layer SECONDS DIGEST SIZE
# Never more than SIZE bytes, so that they stay inside the tar member whose header went before.
layer() {
    {
        sum=$(ask "$1" "$2" | head -c "$3" | tee /dev/fd/3 | sha256sum)
    } 3>&1
    [ "${sum%% *}" = "$2" ] && return
    printf 'layer %.12s fails its checksum\n' "$2" >&2
    return 1
}
