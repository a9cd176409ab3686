#!/usr/bin/env bash
# Runs a program whose ranks may share a GPU: under MPS if the machine has it, since ranks that take
# turns on a GPU are a thousand times slower.
#
# Usage: run_on_gpu.sh MPS_SCRIPT PROGRAM [ARGUMENT...]
set -euo pipefail

if [[ -n ${CUDA_MPS_PIPE_DIRECTORY-} ]] || ! type -P nvidia-cuda-mps-control >/dev/null; then
  shift
fi
exec "$@"
