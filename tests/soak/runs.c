#include "tests/soak/runs.h"

enum { SMALL_ELEMENTS = 4096 };

// Small calls race the hardest, so a large kind is drawn as much less often as it takes longer.
static size_t draw_kind(soaker *s, const lane *on) {
  while (true) {
    size_t index = draw_shared(s, on->kind_count);
    const trial_spec *spec = &on->kinds[index].trial->spec;
    if (draw_shared(s, spec->tokens * spec->hidden) < SMALL_ELEMENTS) return index;
  }
}

void run_draw(soaker *s, run *r, const lane *on, size_t count) {
  *r = (run){.lane = on, .count = count, .is_even = draw_shared(s, 3) == 0};
  for (size_t i = 0, index = 0; i < count; i++) {
    size_t place = draw_shared(s, i + 1);
    if (i % 2 == 0) index = draw_kind(s, on);
    r->calls[i] = r->calls[place];
    r->calls[place].kind = index;
  }
  for (size_t i = 0; i < count; i++) {
    run_call *call = &r->calls[i];
    for (size_t earlier = 0; earlier < i; earlier++) {
      call->set ^= r->calls[earlier].kind == call->kind;
    }
    call->follows_skip = draw_shared(s, 8 + count / 2) == 0;
  }
}

// A kind keeps to one stream, which orders its check with its next call. Only the library orders
// the calls of the two streams.
static void issue_calls(soaker *s, const run *r, size_t first, size_t end, CUstream branch) {
  for (const run_call *call = r->calls + first; call < r->calls + end; call++) {
    const kind *k = &r->lane->kinds[call->kind];
    if (call->follows_skip) skip_call(s, k->trial, draw_own(s, 2) ? branch : r->lane->stream);
    call_and_check(s, k, call->set, call->kind % 4 == 1 ? branch : r->lane->stream);
  }
}

void run_issue_eagerly(soaker *s, const run *r) { issue_calls(s, r, 0, r->count, r->lane->stream); }

static void order(CUstream first, CUstream second, CUevent event) {
  CU_CHECK(EventRecord, event, first);
  CU_CHECK(StreamWaitEvent, second, event, 0);
}

static CUgraphExec capture(soaker *s, const run *r, size_t first, size_t end) {
  const lane *on = r->lane;
  bool forks = !r->is_even && draw_own(s, 2);
  gpu_begin_capture(on->stream);
  if (forks) order(on->stream, on->branch, on->event);
  issue_calls(s, r, first, end, forks ? on->branch : on->stream);
  if (forks) order(on->branch, on->stream, on->event);
  return gpu_end_capture(on->stream);
}

static void cut(soaker *s, const run *r, run_piece *pieces, size_t most) {
  for (size_t i = 0, first = 0; first < r->count; first = pieces[i++].end) {
    size_t end = i + 1 == most ? r->count : first + 1 + draw_own(s, r->count - first);
    bool is_eager = most > 1 && draw_own(s, 4) == 0;
    pieces[i] = (run_piece){end, is_eager ? NULL : capture(s, r, first, end)};
  }
}

static void issue_pieces(soaker *s, const run *r, const run_piece *piece) {
  for (size_t first = 0; first < r->count; first = piece++->end) {
    if (piece->graph) {
      CU_CHECK(GraphLaunch, piece->graph, r->lane->stream);
    } else {
      issue_calls(s, r, first, piece->end, r->lane->stream);
    }
  }
}

void run_issue(soaker *s, run *r) {
  if (!r->never_replayed && draw_own(s, 8) == 0) {
    r->never_replayed = capture(s, r, 0, 1 + draw_own(s, r->count));
  }
  if (!r->is_even && draw_own(s, 4) == 0) {
    run_issue_eagerly(s, r);
    return;
  }
  bool is_whole = r->is_even || draw_own(s, 2);
  run_piece *pieces = r->cuttings[is_whole ? 0 : 1];
  if (!pieces->end) cut(s, r, pieces, is_whole ? 1 : MOST_PIECES);
  issue_pieces(s, r, pieces);
}

static void destroy(CUgraphExec *graph) {
  if (*graph) CU_CHECK(GraphExecDestroy, *graph);
  *graph = NULL;
}

void run_destroy_graphs(run *r) {
  for (int cutting = 0; cutting < CUTTINGS; cutting++) {
    for (int piece = 0; piece < MOST_PIECES; piece++) destroy(&r->cuttings[cutting][piece].graph);
  }
  destroy(&r->never_replayed);
}
