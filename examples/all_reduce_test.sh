#!/usr/bin/env bash
# Runs the example as a newcomer does: on this machine's GPUs if it has any, and with none.
#
# Usage: all_reduce_test.sh ALL_REDUCE ALL_REDUCE_GPU
set -euo pipefail
source tools/expect.sh

example=$PWD/$1 for_any_gpu=$PWD/$2
cd "$TEST_TMPDIR"

expect_status 0 "$example"
expect_output 'Every rank matches the CPU reference'

expect_status 0 env CUDA_VISIBLE_DEVICES= "$for_any_gpu" --ranks 3
expect_output '3 ranks run the real kernels on the CPU simulator'
expect_output 'ran as one-shot push'
expect_output 'Every rank matches the CPU reference'

expect_status 1 env ALLSUM_WORKSPACE=lots "$example"
expect_output 'ALLSUM_WORKSPACE is "lots"'
expect_output 'The example failed'

expect_status 0 "$example" --help
expect_output 'Usage: all_reduce'
expect_status 2 "$example" --ranks 17
expect_output "from 1 to 16, not '17'"
expect_status 2 "$example" --ranks
expect_output '--ranks needs a value'
expect_status 2 "$example" --fast
expect_output 'There is no option --fast'
expect_status 2 "$example" 4
expect_output "Unexpected argument '4'"
