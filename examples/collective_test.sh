#!/usr/bin/env bash
# Checks the example's messages, its results on the simulator, and on a GPU its results under the
# launchers that are installed.
#
# Usage: collective_test.sh COLLECTIVE [COLLECTIVE_SIM]
set -euo pipefail
helpers=$(dirname "$0")/expect.sh # where a bundle has it
# shellcheck source=tools/expect.sh
if [[ -e $helpers ]]; then source "$helpers"; else source tools/expect.sh; fi

example=$(realpath "$1")
simulated=${2:+$(realpath "$2")}
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
export ALLSUM_INIT_TIMEOUT=30s ALLSUM_TIMEOUT=10s

# Usage: expect_pass RANKS OP COMMAND...
expect_pass() {
  expect_status 0 "${@:3}" --op "$2"
  for ((rank = 0; rank < $1; rank++)); do expect_output "Rank $rank of $1: $2 passed"; done
}

check_messages() {
  expect_status 0 "$example" --help
  expect_output 'Usage: collective --op NAME'
  expect_status 2 "$example"
  expect_output '--op is missing'
  expect_status 2 "$example" --op shuffle
  expect_output "There is no operation 'shuffle'"
  expect_status 2 env -i "$example" --op gather
  expect_output 'Start this under mpirun'
  expect_status 2 env TRT_MY_RANK=0 "$example" --op gather
  expect_output "TRT_WORLD_SIZE is ''; expected 1 to 16"
  expect_status 2 env TRT_MY_RANK=2 TRT_WORLD_SIZE=2 "$example" --op gather
  expect_output "TRT_MY_RANK is '2'; expected 0 to 1"
  expect_status 2 env TRT_MY_RANK=1 TRT_WORLD_SIZE=2 "$example" --op gather
  expect_output 'TRT_NCCL_ID_FILE is not set'
}

check_on_simulator() {
  echo 'left by an earlier run' >id
  for op in all_reduce all_gather reduce_scatter broadcast reduce all_to_all gather scatter barrier; do
    RANK_VARIABLES=TRT_MY_RANK TRT_WORLD_SIZE=3 TRT_NCCL_ID_FILE=id expect_pass 3 "$op" "$simulated"
  done
  RANK_VARIABLES='RANK LOCAL_RANK' WORLD_SIZE=3 TORCHELASTIC_RUN_ID=$$ \
    expect_pass 3 gather "$simulated"
  RANK_VARIABLES='OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_LOCAL_RANK' OMPI_COMM_WORLD_SIZE=3 \
    PMIX_NAMESPACE=$$ expect_pass 3 scatter "$simulated"
  RANK_VARIABLES='SLURM_PROCID SLURM_LOCALID' SLURM_NTASKS=3 SLURM_JOB_ID=$$ ALLSUM_TRANSPORT=host \
    expect_pass 3 reduce "$simulated"
  expect_output '(GPU 2, host memory)'
}

start_two_ranks() {
  local status=0
  TRT_MY_RANK=1 TRT_WORLD_SIZE=2 TRT_NCCL_ID_FILE=id "$@" &
  TRT_MY_RANK=0 TRT_WORLD_SIZE=2 TRT_NCCL_ID_FILE=id "$@" || status=$?
  wait $! && return $status
}

check_under_bash() {
  echo 'left by an earlier run' >id
  for op in reduce gather scatter barrier; do expect_pass 2 "$op" start_two_ranks "$example"; done
}

check_under_mpirun() {
  for op in all_reduce all_gather reduce_scatter broadcast; do
    expect_pass 2 "$op" mpirun --allow-run-as-root --oversubscribe --bind-to none -np 2 "$example"
  done
}

check_under_torchrun() {
  expect_pass 3 all_to_all torchrun --nproc-per-node 3 --master-addr 127.0.0.1 \
    --master-port $((20000 + $$ % 10000)) --no-python "$example"
}

# All at once, to save time. The jobs cannot see how many ranks share the GPU.
check_on_gpu() {
  export ALLSUM_MAX_BLOCKS=8
  local jobs=() failed=
  for launcher in bash mpirun torchrun; do
    if ! type -P "$launcher" >/dev/null; then
      skip "$launcher" 'it is not installed'
      continue
    fi
    mkdir "$launcher"
    (cd "$launcher" && exec </dev/null; "check_under_$launcher"; echo "Passed under $launcher.") &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job" || failed=yes; done
  [[ ! $failed ]]
}

check_messages
if [[ $simulated ]]; then check_on_simulator; fi
if TRT_MY_RANK=0 TRT_WORLD_SIZE=1 TRT_NCCL_ID_FILE=id "$example" --op barrier >output 2>&1; then
  check_on_gpu
else
  expect_output 'Found no GPU'
  skip 'the launchers' 'there is no GPU'
fi
