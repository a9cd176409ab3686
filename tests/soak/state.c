#include "tests/soak/state.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

static uint32_t draw(uint64_t *state, size_t limit) {
  *state = *state * 6364136223846793005 + 1442695040888963407;
  return (uint32_t)((*state >> 32) * limit >> 32);
}

uint32_t draw_shared(soak_state *s, size_t limit) { return draw(&s->shared_random, limit); }

uint32_t draw_own(soak_state *s, size_t limit) { return draw(&s->own_random, limit); }

size_t draw_shared_size(soak_state *s, size_t most) {
  size_t limit = most >> draw_shared(s, (size_t)(64 - __builtin_clzll(most)));
  return limit - draw_shared(s, (limit + 1) / 2);
}

void soak_fail(const soak_state *s, const char *format, ...) {
  char text[1024];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  (void)fprintf(stderr, "seed %" PRIu64 ", round %d, rank %d of %d: %s\n", s->options.seed,
                s->round, s->self->rank, s->self->size, text);
  job_fail();
}
