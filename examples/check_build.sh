#!/usr/bin/env bash
# Checks which architectures the first example is compiled for, with a mock of nvidia-smi.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Usage: expect_archs ARCHITECTURES NVIDIA_SMI_OUTPUT [BAZEL_OPTION...]
expect_archs() {
  local mock found
  mock=$(mktemp -d -p "$scratch")/nvidia-smi
  printf '#!/bin/sh\necho "%s"\n' "$2" | install /dev/stdin "$mock"
  found=$(PATH=${mock%/*}:$PATH ./bazelw aquery --noshow_progress --//:cuda_archs=auto "${@:3}" \
    'mnemonic(Nvcc, deps(//examples:all_reduce))' | sed -n 's/.*code=sm_\([0-9]*\).*/\1/p' | sort -nu | xargs)
  [[ $found == "$1" ]] && return
  echo "With '$2' ${*:3}: expected the architectures '$1', found '$found'." >&2
  exit 1
}

expect_archs '' 'No devices were found'
expect_archs '' 7.5
expect_archs 90 $'9.0\n9.0'
expect_archs '80 100' $'10.3\n8.9'
expect_archs '80 90 100 120' 9.0 --//:cuda_archs=all
