#!/usr/bin/env bash
# Proves that the simulator finds bugs: each mutation of the kernels must turn the suite red.
# Works on a scratch copy. Fails too if the unmutated suite is red, or if a mutation no longer
# applies or compiles.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

scratch=$(mktemp -d)
log=$scratch/log
failures=0

clean_up() {
  (cd "$scratch/tree" && ./bazelw clean --expunge) >/dev/null 2>&1 || true
  rm -rf "$scratch"
}
trap clean_up EXIT

mkdir "$scratch/tree"
git ls-files -z --cached --others --exclude-standard |
  tar --create --null --files-from=- --ignore-failed-read | tar --extract --directory="$scratch/tree"
if [[ -f user.bazelrc ]]; then cp user.bazelrc "$scratch/tree"; fi
cd "$scratch/tree"

build_suite() { ./bazelw build --config=quick_sim //tests:sim_test >"$log" 2>&1; }

# A few of the tests are enough, and much quicker.
run_suite() {
  TEST_TMPDIR=$scratch bazel-bin/tests/sim_test --gtest_fail_fast \
    --gtest_filter='links.carry*2_ranks:matrix.every_method_on_5_ranks' >"$log" 2>&1
}

first_failure() { grep --max-count=1 --only-matching --perl-regexp '^\[  FAILED  \] \K\S+' "$log"; }

# mutate NAME FILE OLD NEW, where OLD is text that FILE holds exactly once.
mutate() {
  local name=$1 file=csrc/kernels/$2 old=$3 new=$4 original test problem=''
  original=$(<"$file")
  printf '%s\n' "${original/"$old"/"$new"}" >"$file"
  : >"$log"
  if [[ $original != *"$old"* || $original == *"$old"*"$old"* ]]; then
    problem="no longer applies to $file"
  elif ! build_suite; then
    problem='does not compile'
  elif run_suite; then
    problem='SURVIVED'
  elif ! test=$(first_failure); then
    problem='crashes the suite'
  fi
  printf '%s\n' "$original" >"$file"
  printf '%-32s %s\n' "$name" "${problem:-caught by $test}"
  if [[ $problem ]]; then
    tail -n 20 "$log"
    failures=$((failures + 1))
  fi
}

if ! build_suite || ! run_suite; then
  tail -n 40 "$log"
  echo 'the suite is red with no mutation' >&2
  exit 1
fi
printf '%-32s %s\n' 'no mutation' 'passes'

mutate 'a release is relaxed' pull.cuh \
  'store_release_sys(theirs' 'store_relaxed_sys(theirs'

mutate 'an acquire is relaxed' pull.cuh \
  'load_acquire_sys(flags' 'load_relaxed_sys(flags'

mutate "one lane's packet is not emptied" push.cuh \
  'void make_empty(Packet *slot) {' 'void make_empty(Packet *slot) { if (lane_index() == 7) return;'

mutate 'one buffer in place of two' launch.cuh \
  'parity_of(launch.epoch) * args.buffer_bytes' '0 * launch.epoch * args.buffer_bytes'

mutate 'the norm drops a partial warp' epilogue.cuh \
  'squares[p] = sum_of_squares' \
  'squares[p] = norm.tile.room + lane_index() < (p + 1) * kWarp ? 0 : sum_of_squares'

((failures == 0))
