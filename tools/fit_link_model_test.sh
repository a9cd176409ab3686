#!/usr/bin/env bash
# Checks that the fit recovers the constants of a made-up machine, and refuses bad data.
#
# Usage: fit_link_model_test.sh FIT_LINK_MODEL_PY
set -euo pipefail
source tools/expect.sh

fit=$PWD/$1
cd "$TEST_TMPDIR"

# A start of 3 us, hops of 2 us, 0.5 us a peer and 50 GB/s. These sizes all go in one shot.
awk 'BEGIN {
  print "gpu,stack,tp,bytes,us"
  for (ranks = 2; ranks <= 8; ranks *= 2) for (bytes = 1024; bytes <= 65536; bytes *= 2) {
    us = 3 + (ranks - 1) * (0.5 + bytes / 50e3)
    print "toy,TRT-LLM 1," ranks "," bytes "," us + 2
    print "toy,vLLM 1," ranks "," bytes "," us + 4 * 2
  }
}' >toy.csv
expect_status 0 "$fit" toy.csv --gpu toy
expect_output 'START_US = 3.00'
expect_output 'HOP_US = 2.00'
expect_output 'PEER_US = 0.500'
expect_output 'LINK_BYTES_PER_US = 50e3'

expect_status 1 "$fit" toy.csv
expect_output "it has ['toy']"
head -3 toy.csv >short.csv
expect_status 1 "$fit" short.csv --gpu toy
expect_output 'too few'
echo 'toy,vLLM 1,2,many,1' >>short.csv
expect_status 1 "$fit" short.csv --gpu toy
expect_output 'short.csv: line 4'
