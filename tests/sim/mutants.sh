#!/usr/bin/env bash
# Proves that the simulator finds bugs: each mutation of the kernels must turn the suite red.
# All are planted in one scratch copy, behind a switch, so it is built once. Fails too if the suite
# is red with none switched on, or if a mutation no longer applies.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

scratch=$(mktemp -d)
log=$scratch/log
names=()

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

die() {
  tail -n 40 "$log"
  echo "mutants.sh: $*" >&2
  exit 1
}

# plant NAME FILE OLD NEW, where OLD is text that FILE holds exactly once, and ON in NEW is the switch.
plant() {
  local file=csrc/kernels/$2 old=$3 new=${4//ON/is_mutant(${#names[@]})} text
  text=$(<"$file")
  [[ $text == *"$old"* && $text != *"$old"*"$old"* ]] || die "'$1' no longer applies to $file"
  printf '%s\n' "${text/"$old"/"$new"}" >"$file"
  names+=("$1")
}

# A few of the tests are enough, and much quicker.
run_suite() {
  MUTANT=$1 TEST_TMPDIR=$scratch bazel-bin/tests/sim_test --gtest_fail_fast \
    --gtest_filter='links.carry*2_ranks:matrix.every_method_on_5_ranks' >"$log" 2>&1
}

touch "$log"
cat >>csrc/kernels/variant.cuh <<'END'
#include <stdlib.h>
static inline bool is_mutant(int number) {
  static const int chosen = atoi(getenv("MUTANT"));
  return chosen == number;
}
END

plant 'a release is relaxed' pull.cuh \
  'store_release_sys(theirs' 'ON ? store_relaxed_sys(theirs, barriers) : store_release_sys(theirs'

plant 'an acquire is relaxed' pull.cuh \
  'load_acquire_sys(flags' 'ON ? load_relaxed_sys(flags + launch.watched) : load_acquire_sys(flags'

plant "one lane's packet is not emptied" push.cuh \
  'void make_empty(Packet *slot) {' 'void make_empty(Packet *slot) { if (ON) if (lane_index() == 7) return;'

plant 'one buffer in place of two' launch.cuh \
  'parity_of(launch.epoch) * args.buffer_bytes' 'ON ? 0 : parity_of(launch.epoch) * args.buffer_bytes'

plant 'the norm drops a partial warp' epilogue.cuh \
  'squares[p] = sum_of_squares' \
  'squares[p] = ON * (norm.tile.room + lane_index() < (p + 1) * kWarp) != 0 ? 0 : sum_of_squares'

./bazelw build --config=quick_sim //tests:sim_test >"$log" 2>&1 || die 'the mutations do not compile'
run_suite -1 || die 'the suite is red with no mutation'
for number in "${!names[@]}"; do
  if run_suite "$number"; then die "'${names[number]}' SURVIVED"; fi
  test=$(grep --max-count=1 --only-matching --perl-regexp '^\[  FAILED  \] \K\S+' "$log") ||
    die "'${names[number]}' crashes the suite"
  printf '%-32s caught by %s\n' "${names[number]}" "$test"
done
