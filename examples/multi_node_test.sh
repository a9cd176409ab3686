#!/usr/bin/env bash
# Checks the example's messages, and runs it if this machine has a GPU.
#
# Usage: multi_node_test.sh MULTI_NODE
set -euo pipefail
source tools/expect.sh

example=$PWD/$1
cd "$TEST_TMPDIR"

expect_status 0 "$example" --help
expect_output 'Usage: multi_node'
expect_status 2 "$example" --ranks 9
expect_output 'a node has at most 8'
expect_status 1 env CUDA_VISIBLE_DEVICES= "$example"
expect_output 'Found no GPU'

if "$example" >output 2>&1; then
  expect_output '2 nodes x 2: every rank matches'
  expect_output '2 nodes x 1: every rank matches'
else
  expect_output 'Found no GPU'
  skip 'the run' 'there is no GPU'
fi
