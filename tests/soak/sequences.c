#include "tests/soak/sequences.h"

enum { SMALL_ELEMENTS = 4096 };

// Small calls race the hardest, so a large case is drawn in inverse proportion to its size.
static size_t draw_case(soak_state *s, const stream_pair *on) {
  while (true) {
    size_t index = draw_shared(s, on->case_count);
    const trial_spec *spec = &on->cases[index].trial->spec;
    if (draw_shared(s, spec->tokens * spec->hidden) < SMALL_ELEMENTS) return index;
  }
}

void sequence_draw(soak_state *s, sequence *seq, const stream_pair *on, size_t count) {
  *seq = (sequence){.streams = on, .count = count, .is_uniform = draw_shared(s, 3) == 0};
  for (size_t i = 0, index = 0; i < count; i++) {
    size_t place = draw_shared(s, i + 1);
    if (i % 2 == 0) index = draw_case(s, on);
    seq->calls[i] = seq->calls[place];
    seq->calls[place].case_index = index;
  }
  for (size_t i = 0; i < count; i++) {
    sequence_call *call = &seq->calls[i];
    for (size_t earlier = 0; earlier < i; earlier++) {
      call->set ^= seq->calls[earlier].case_index == call->case_index;
    }
    call->follows_skip = draw_shared(s, 8 + count / 2) == 0;
  }
}

// A case keeps to one stream, which orders its check with its next call. Only the library orders
// the calls of the two streams.
static void issue_calls(soak_state *s, const sequence *seq, size_t first, size_t end,
                        CUstream branch) {
  for (const sequence_call *call = seq->calls + first; call < seq->calls + end; call++) {
    const soak_case *c = &seq->streams->cases[call->case_index];
    if (call->follows_skip) skip_call(s, c->trial, draw_own(s, 2) ? branch : seq->streams->stream);
    call_and_check(s, c, call->set, call->case_index % 4 == 1 ? branch : seq->streams->stream);
  }
}

void sequence_issue_eagerly(soak_state *s, const sequence *seq) {
  issue_calls(s, seq, 0, seq->count, seq->streams->stream);
}

static void order(CUstream first, CUstream second, CUevent event) {
  CU_CHECK(EventRecord, event, first);
  CU_CHECK(StreamWaitEvent, second, event, 0);
}

static CUgraphExec capture(soak_state *s, const sequence *seq, size_t first, size_t end) {
  const stream_pair *on = seq->streams;
  bool forks = !seq->is_uniform && draw_own(s, 2);
  gpu_begin_capture(on->stream);
  if (forks) order(on->stream, on->branch, on->event);
  issue_calls(s, seq, first, end, forks ? on->branch : on->stream);
  if (forks) order(on->branch, on->stream, on->event);
  return gpu_end_capture(on->stream);
}

static void cut(soak_state *s, const sequence *seq, sequence_piece *pieces, size_t most) {
  for (size_t i = 0, first = 0; first < seq->count; first = pieces[i++].end) {
    size_t end = i + 1 == most ? seq->count : first + 1 + draw_own(s, seq->count - first);
    bool is_eager = most > 1 && draw_own(s, 4) == 0;
    pieces[i] = (sequence_piece){end, is_eager ? NULL : capture(s, seq, first, end)};
  }
}

static void issue_pieces(soak_state *s, const sequence *seq, const sequence_piece *piece) {
  for (size_t first = 0; first < seq->count; first = piece++->end) {
    if (piece->graph) {
      CU_CHECK(GraphLaunch, piece->graph, seq->streams->stream);
    } else {
      issue_calls(s, seq, first, piece->end, seq->streams->stream);
    }
  }
}

void sequence_issue(soak_state *s, sequence *seq) {
  if (!seq->never_replayed && draw_own(s, 8) == 0) {
    seq->never_replayed = capture(s, seq, 0, 1 + draw_own(s, seq->count));
  }
  if (!seq->is_uniform && draw_own(s, 4) == 0) {
    sequence_issue_eagerly(s, seq);
    return;
  }
  bool is_whole = seq->is_uniform || draw_own(s, 2);
  sequence_piece *pieces = seq->splits[is_whole ? 0 : 1];
  if (!pieces->end) cut(s, seq, pieces, is_whole ? 1 : MOST_PIECES);
  issue_pieces(s, seq, pieces);
}

static void destroy(CUgraphExec *graph) {
  if (*graph) CU_CHECK(GraphExecDestroy, *graph);
  *graph = NULL;
}

void sequence_destroy_graphs(sequence *seq) {
  for (int split = 0; split < SPLITS; split++) {
    for (int piece = 0; piece < MOST_PIECES; piece++) destroy(&seq->splits[split][piece].graph);
  }
  destroy(&seq->never_replayed);
}
