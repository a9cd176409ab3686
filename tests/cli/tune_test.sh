#!/usr/bin/env bash
# Runs allsum-tune on the simulator, and has allsum-info load what it saves.
#
# Usage: tune_test.sh INFO_ON_SIMULATOR TUNE_ON_SIMULATOR
set -euo pipefail
source tools/expect.sh

info=$PWD/$1 tune=$PWD/$2
cd "$TEST_TMPDIR"
unset CUDA_VISIBLE_DEVICES
export ALLSUM_WORKSPACE=4MiB

expect_status 0 env ALLSUM_PROFILE=measured "$tune" --ranks 3,2 --max-size 16k --output measured
expect_output '# Measured on 3 x Simulated sm_90 (NVLink); 4 MiB of workspace'
(($(grep -c ' max$' measured) == 8)) || fail "expected four workloads twice: $(cat measured)"
expect_status 0 env ALLSUM_PROFILE=measured "$info"
expect_output 'Choices: a tuning profile'

expect_status 0 env TEST_MACHINE=no_driver "$tune" --predict
grep -q '^# A prediction' allsum-profile.txt || fail 'the prediction has no label'
expect_status 0 env ALLSUM_PROFILE=allsum-profile.txt "$info" --ranks 2
expect_output 'Choices: a tuning profile'

# No failure harms the file that is there.
echo precious >kept
expect_status 1 env TEST_MACHINE=lost_writes ALLSUM_TRANSPORT=peer \
  "$tune" --ranks 1,2 --max-size 8k --output kept
expect_output 'No profile was saved: a rank failed'
expect_status 1 env TEST_MACHINE=no_driver "$tune" --output kept
expect_output 'no NVIDIA driver'
with_full_disk() { (trap '' XFSZ && ulimit -f 0 && exec "$@") 2>&1 | cat; }
expect_status 1 with_full_disk "$tune" --predict --output kept
expect_output 'cannot write kept'
[[ $(cat kept*) == precious && $(echo kept*) == kept ]] || fail 'the file changed, or a temporary one is left'

expect_status 1 "$tune" --output nowhere/profile
expect_output 'cannot write nowhere/profile: No such file or directory'
expect_status 1 "$tune" --output .
expect_output 'not a plain file'
expect_status 2 "$tune" --ranks 2,,4
expect_output '--ranks takes whole numbers'
expect_status 2 "$tune" --max-size 1k
expect_output 'from 8 KiB to 1 GiB'
