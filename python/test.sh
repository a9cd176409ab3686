#!/usr/bin/env bash
# Installs the package as a user would, and runs its tests on the CPU, with the simulator's GPUs.
# The last line counts the cases. ALLSUM_BAZEL_OPTIONS is passed on to Bazel.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

python=$(python/environment.sh)
"$python" python/reference.py | diff -u docs/python.md - ||
  { echo "docs/python.md is out of date: python/reference.py > docs/python.md" >&2 && exit 1; }
engines=$(python/environment.sh --engines)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

read -ra options <<<"${ALLSUM_BAZEL_OPTIONS:-}"
./bazelw build --noshow_progress "${options[@]}" //sim/real_time:liballsum_sim.so \
  //python:driver_stub
cp -r bazel-bin/sim/real_time/liballsum_sim.so bazel-bin/python/stubs "$work"
"$python" -m pip install --quiet --no-deps --no-build-isolation --target "$work/site" .

tests=$PWD/python/tests
cd "$work"
export PYTHONPATH=$work/site ALLSUM_TEST_PROGRAMS=$work TORCHINDUCTOR_CACHE_DIR=$work/inductor
"$python" -c 'import allsum' # with the real library, and no GPU

status=0
suite() {
  "$python" "$tests/run.py" --simulator "$work/liballsum_sim.so" "$@" | tee -a counts || status=1
}

# Four ranks, so that each of two nodes has two. test_new_world and test_exit each end their run.
suite --ranks 4 test_communicator test_lifetime test_new_world
suite test_abi test_ops test_refusals test_order test_flashinfer test_rewrite test_compile \
  test_round_trip.Released test_round_trip.Save
suite test_round_trip.Load
suite test_exit
export PYTHONPATH+=:$engines LD_LIBRARY_PATH=$work/stubs
export VLLM_CACHE_ROOT=$work/vllm FLASHINFER_WORKSPACE_BASE=$work VLLM_LOGGING_LEVEL=WARNING
suite test_vllm
suite test_sglang
awk '/^[0-9]+ passed/ { passed += $1; failed += $3; skipped += $5 }
     END { printf "%d passed, %d failed, %d skipped\n", passed, failed, skipped }' counts
exit $status
