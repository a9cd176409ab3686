#!/usr/bin/env bash
# Runs allsum-info on simulated machines, working and broken.
#
# Usage: info_test.sh INFO_ON_SIMULATOR
set -euo pipefail
source tools/expect.sh

info=$PWD/$1
cd "$TEST_TMPDIR"
unset CUDA_VISIBLE_DEVICES
export ALLSUM_WORKSPACE=4MiB

expect_status 0 "$info"
expect_output '2  Simulated sm_90, sm_90, 8 SMs, PCI FFFF:02:00.0, no NUMA node'
expect_output '1 NVLink      - NVLink'
expect_output 'Transport: peer memory'
expect_output 'Choices: predicted by the link model'
expect_output '8 KiB  one_shot push'
expect_output '32 MiB  two_shot pull'
expect_output 'Checked 48 calls'
expect_output 'Self-test of 3 ranks: passed'

printf 'allsum-profile 1\n2 all_reduce two_shot copy_engine max\n' >profile
expect_status 0 env TEST_MACHINE=pcie ALLSUM_PROFILE=profile "$info" --ranks 2
expect_output 'On PCIe, run allsum-tune'
expect_output '8 KiB  two_shot copy_engine'

echo '2 all_reduce sideways' >>profile
expect_status 1 env ALLSUM_PROFILE=profile "$info"
expect_output 'line 3: expected one_shot or two_shot'

expect_status 0 env CUDA_VISIBLE_DEVICES=1 "$info"
expect_output '2 ranks, 2 to a GPU'

expect_status 0 env TEST_MACHINE=no_peer_access "$info"
expect_output '1   none      -   none'
expect_output 'Transport: host memory, because of rank 0: its GPU has no peer access'
expect_output 'Self-test of 3 ranks: passed'

expect_status 1 env TEST_MACHINE=lost_writes ALLSUM_TRANSPORT=peer "$info"
expect_output 'stores from rank 0'
expect_output 'Self-test of 3 ranks: FAILED'

expect_status 1 env TEST_MACHINE=no_driver "$info"
expect_output 'no NVIDIA driver'
expect_status 1 env CUDA_VISIBLE_DEVICES= "$info"
expect_output 'no GPU is visible'
