#!/usr/bin/env bash
# Runs a command under a private MPS daemon, so that ranks sharing a GPU run at the same time.
# Changes no setting of the card, and exits with the command's status.
#
# Usage: mps.sh [--if-available] COMMAND [ARGUMENT...]
#   --if-available   just run the command where MPS is missing, or a daemon is already chosen
set -euo pipefail

control=nvidia-cuda-mps-control

die() {
  echo "mps.sh: $*" >&2
  exit 125
}

stop_daemon() {
  local daemon
  daemon=$(cat "$CUDA_MPS_PIPE_DIRECTORY/$control.pid" 2>/dev/null) || true
  # A client that died in mid-kernel can leave a server that never quits.
  if ! timeout 10 "$control" <<<quit >/dev/null 2>&1 && [[ $daemon ]]; then
    pkill -KILL --parent "$daemon" || true
    kill -KILL "$daemon" 2>/dev/null || true
  fi
  rm -rf "$folder"
}

stop_command() {
  kill "-$1" "$command" 2>/dev/null || true
  wait "$command" || true
  exit $((128 + $(kill -l "$1")))
}

optional=
[[ ${1-} != --if-available ]] || { optional=yes && shift; }
(($#)) || die "usage: mps.sh [--if-available] COMMAND [ARGUMENT...]"
if [[ $optional && (${CUDA_MPS_PIPE_DIRECTORY-} || ! $(type -P "$control")) ]]; then exec "$@"; fi
type -P "$control" >/dev/null ||
  die "$control is not on PATH. It comes with the NVIDIA driver (nvidia-compute-utils on Ubuntu)."

folder=$(mktemp -d /tmp/allsum-mps.XXXXXX) # short, since it will hold Unix sockets
export CUDA_MPS_PIPE_DIRECTORY=$folder/pipe CUDA_MPS_LOG_DIRECTORY=$folder/log
trap stop_daemon EXIT
mkdir "$CUDA_MPS_PIPE_DIRECTORY" "$CUDA_MPS_LOG_DIRECTORY"
"$control" -d </dev/null >"$folder/log/start.log" 2>&1 ||
  die "the MPS daemon did not start: $(cat "$folder"/log/*)"

# The daemon has applied this list, and numbers its GPUs from 0.
unset CUDA_VISIBLE_DEVICES

# In the background, so that a signal is handled at once. That would make it deaf to Ctrl-C.
(trap - INT QUIT && exec "$@") <&0 &
command=$!
trap 'stop_command HUP' HUP
trap 'stop_command INT' INT
trap 'stop_command TERM' TERM
wait "$command"
