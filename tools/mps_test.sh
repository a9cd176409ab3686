#!/usr/bin/env bash
# Tests mps.sh against a mock of the MPS control program.
#
# Usage: mps_test.sh MPS_SH
# shellcheck disable=SC2016  # the quoted commands are for another shell to expand
set -euo pipefail
source tools/expect.sh

mps=$(realpath "$1")
cd "$TEST_TMPDIR"
mkdir bin
cat >bin/nvidia-cuda-mps-control <<'END'
#!/bin/sh
if [ "$1" = -d ]; then
  echo "$CUDA_MPS_PIPE_DIRECTORY" >started
  [ -z "$REFUSAL" ] || { echo "$REFUSAL"; exit 1; }
else
  cat >requests
fi
END
chmod +x bin/*
PATH=$PWD/bin:$PATH

expect_cleaned_up() {
  [[ $(cat requests) == quit ]] || fail "the daemon was not told to quit"
  [[ ! -e $(dirname "$(cat started)") ]] || fail "the daemon's folder is still there"
  rm requests started
}

# The command gets its arguments, its input and the daemon's address, and decides the status.
expect_status 7 "$mps" sh -c 'echo "$0|$(cat)|$CUDA_MPS_PIPE_DIRECTORY"; exit 7' 'a b' <<<input
expect_output "a b|input|$(cat started)"
expect_cleaned_up

# A signal stops the command as well.
expect_status 143 "$mps" sh -c 'echo $$ >command; sleep 0.5; kill $PPID; exec sleep 600'
! kill -0 "$(cat command)" 2>/dev/null || fail "the command is still running"
expect_cleaned_up

expect_status 125 env REFUSAL='no card' "$mps" true
expect_output 'did not start: no card'
expect_cleaned_up

expect_status 125 env PATH=/nowhere "$BASH" "$mps" true
expect_output 'nvidia-cuda-mps-control is not on PATH'

# --if-available starts a daemon only where there is MPS, and no daemon yet.
expect_status 7 env -u CUDA_MPS_PIPE_DIRECTORY "$mps" --if-available sh -c 'exit 7'
expect_cleaned_up
expect_status 7 env CUDA_MPS_PIPE_DIRECTORY=chosen "$mps" --if-available sh -c 'exit 7'
expect_status 7 env PATH=/nowhere "$BASH" "$mps" --if-available "$BASH" -c 'exit 7'
[[ ! -e started ]] || fail "a daemon was started"
