#!/usr/bin/env bash
# Proves that the tests find bugs: each mutation of the library must turn its test red on the
# simulator. All are planted in one scratch copy, behind a switch, so it is built once. Fails too if
# one of the tests is red with none switched on, or if a mutation no longer applies.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

scratch=$(mktemp -d)
log=$scratch/log
names=()
tests=()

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

# mutant NAME TEST begins a mutation, which the calls of plant that follow make up.
mutant() {
  names+=("$1")
  tests+=("$2")
}

# plant FILE OLD NEW, where OLD is text that FILE holds exactly once, and ON in NEW is the switch.
plant() {
  local file=csrc/$1 old=$2 new=${3//ON/is_mutant($((${#names[@]} - 1)))} text
  text=$(<"$file")
  [[ $text == *"$old"* && $text != *"$old"*"$old"* ]] ||
    die "'${names[-1]}' no longer applies to $file"
  if [[ $file == *.c ]]; then text=$host_switch$text; fi
  printf '%s\n' "${text/"$old"/"$new"}" >"$file"
}

# run_tests MUTANT FILTER
run_tests() {
  MUTANT=$1 TEST_TMPDIR=$scratch bazel-bin/tests/sim_test --gtest_filter="$2" >"$log" 2>&1
}

touch "$log"
host_switch='#include <stdlib.h>
#define is_mutant(number) (atoi(getenv("MUTANT")) == (number))
'
cat >>csrc/kernels/core/traits.cuh <<'END'
#include <stdlib.h>
static inline bool is_mutant(int number) {
  static const int chosen = atoi(getenv("MUTANT"));
  return chosen == number;
}
END

# ---- Kernels -------------------------------------------------------------------------------------

mutant 'a release is relaxed' matrix.every_method_on_5_ranks
plant kernels/exchange/pull.cuh \
  'store_release_sys(theirs' 'ON ? store_relaxed_sys(theirs, barriers) : store_release_sys(theirs'

mutant 'an acquire is relaxed' matrix.every_method_on_5_ranks
plant kernels/exchange/pull.cuh \
  'load_acquire_sys(flags' 'ON ? load_relaxed_sys(flags + launch.peer) : load_acquire_sys(flags'

mutant "one lane's packet is not reset" matrix.every_method_on_5_ranks
plant kernels/exchange/push.cuh \
  'void reset_slot(Packet *slot) {' 'void reset_slot(Packet *slot) { if (ON) if (lane_index() == 7) return;'

mutant 'one buffer in place of two' matrix.every_method_on_5_ranks
plant kernels/core/launch.cuh \
  'parity_of(launch.epoch) * args.buffer_bytes' 'ON ? 0 : parity_of(launch.epoch) * args.buffer_bytes'

mutant 'the norm drops a partial warp' matrix.every_method_on_5_ranks
plant kernels/epilogue/epilogue.cuh 'squares[p] = sum_of_squares' \
  'squares[p] = ON * (norm.tile.packets_left + lane_index() < (p + 1) * kWarp) != 0 ? 0 : sum_of_squares'

# ---- The choice of kernel ------------------------------------------------------------------------

mutant 'always the fallback kernel' kernel_choice.is_the_most_specialised_and_reaches_every_kernel
plant call/launch.c 'if (!aligned ||' 'if (ON || !aligned ||'

mutant 'code for sm_80 gets clusters and PDL' footprint.code_for_ampere_gets_no_clusters_or_pdl_on_hopper
plant comm/kernel_loader.c 'compiled_for < 90' '!ON && compiled_for < 90'

# ---- Matching and order --------------------------------------------------------------------------

mutant 'a refused call is not skipped' matching.a_skip_on_one_rank_reaches_a_graph_captured_before_it
plant call/collectives.c '(void)allsum_enqueue_skip(' 'if (!ON) (void)allsum_enqueue_skip('

mutant 'the digest holds the number at capture' matching.a_replay_matches_an_eager_call
plant plan/signature.c 'allsum_hash(shape, ' 'allsum_hash(shape + ON * signature->number, '

mutant "a graph's branches are not ordered" ordering.a_graphs_branches_keep_their_order
plant comm/order.c 'if (follows_last_node(' 'if ((ON && capture->stream) || follows_last_node('

mutant 'a replay waits for no earlier call' ordering.replays_and_eager_calls_keep_their_order_across_streams
plant comm/order.c 'if (order->spans_graphs) {' 'if (!ON && order->spans_graphs) {'

mutant 'an eager call waits for no replay' ordering.replays_and_eager_calls_keep_their_order_across_streams
plant comm/order.c 'may_follow_graph = ' 'may_follow_graph = !ON && '

# ---- Room on the GPU and in the queue ------------------------------------------------------------

mutant 'each communicator takes half the GPU' neighbours.eight_communicators_run_at_once_on_2_ranks
plant comm/footprint.c 'if (ranks == 1) wanted' 'if (ON || ranks == 1) wanted'
plant comm/footprint.c 'is_gated = reserved > 0' 'is_gated = !ON && reserved > 0'

mutant 'no communicator waits behind a gate' footprint.eight_communicators_that_wait_leave_room
plant call/launch.c 'if (!comm->footprint.is_gated' 'if (ON || !comm->footprint.is_gated'

mutant 'every communicator triggers early' footprint.eight_communicators_that_wait_leave_room
plant call/launch.c 'if (!comm->footprint.may' 'if (!ON && !comm->footprint.may'

mutant 'one call fills the launch queue' neighbours.one_thread_may_make_a_call_of_very_many_launches
plant call/long_call.c 'return comm->shares_process' 'return !ON && comm->shares_process'

# ---- Lifetimes -----------------------------------------------------------------------------------

mutant 'destroy cuts calls short' lifetime.destroy_lets_queued_calls_finish
plant comm/destroy.c 'comm->phase = ALLSUM_CLOSING;' \
  'comm->phase = ALLSUM_CLOSING; if (ON) allsum_segment_raise_alarm(&comm->segment, comm->rank, ALLSUM_ALARM_ABORT);'

mutant 'an outdated graph runs' lifetime.a_replay_after_destroy_gives_nan_and_fails_the_successor
plant ipc/local_state.c 'given->page->generation++;' 'if (!ON) given->page->generation++;'

mutant 'destroy frees what a graph uses' lifetime.a_replay_after_destroy_gives_nan_and_fails_the_successor
plant comm/destroy.c '&& !comm->order.captures;' '&& (ON || !comm->order.captures);'

mutant 'destroy frees a kept buffer' lifetime.a_kept_buffer_outlives_its_communicator
plant comm/destroy.c '|= !buffer->is_kept' '|= ON || !buffer->is_kept'

mutant 'destroy frees after a reset' lifetime.a_context_that_was_reset_is_left_alone
plant comm/destroy.c 'if (allsum_device_has_lost_context(' 'if (!ON && allsum_device_has_lost_context('

mutant 'threads do not take turns' threads.two_take_turns_on_one_communicator
plant call/collectives.c 'allsum_status status = launch_or_skip(comm, call, stream);' \
  'if (ON) pthread_mutex_unlock(&comm->lock);
   allsum_status status = launch_or_skip(comm, call, stream);
   if (ON) pthread_mutex_lock(&comm->lock);'

mutant 'a destroyed handle is accepted' lifetime.a_destroyed_handle_is_refused_and_never_reaches_a_successor
plant comm/registry.c '(*comm)->handle == (uintptr_t)handle' '(ON || (*comm)->handle == (uintptr_t)handle)'

mutant "a child acts on its parent's handle" fork.a_child_harms_nothing
plant comm/registry.c 'registered = NULL;' 'if (!ON) registered = NULL;'
plant comm/registry.c 'first_own_handle = next_handle;' 'if (!ON) first_own_handle = next_handle;'

mutant "a child holds its parent's file lock" fork.a_child_does_not_hide_its_parents_death
plant ipc/descriptors.c 'for (; listed;' 'for (; !ON && listed;'

./bazelw build --config=quick_sim //tests:sim_test >"$log" 2>&1 || die 'the mutations do not compile'
run_tests -1 "$(IFS=: && echo "${tests[*]}")" || die 'a test is red with no mutation'
for number in "${!names[@]}"; do
  name=${names[number]} test=${tests[number]}
  if run_tests "$number" "$test"; then die "'$name' SURVIVED $test"; fi
  grep --quiet --fixed-strings "[  FAILED  ] $test" "$log" || die "'$name' crashes the suite"
  printf '%-40s caught by %s\n' "$name" "$test"
done
