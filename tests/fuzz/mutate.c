// Feeds a fuzz target the same mutations of its seed files on every run, with any compiler.
//
// Usage: PROGRAM SEED_FILE...
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "csrc/base/arithmetic.h"
#include "csrc/base/hash.h"
#include "tests/fuzz/target.h"

enum { MOST_BYTES = 2048, INPUTS_PER_SEED = 100000, MOST_EDITS = 4, LONGEST_RUN = 48 };

typedef struct {
  size_t count;
  uint8_t bytes[MOST_BYTES];
} input;

static input current;

static size_t draw(size_t limit) {
  static uint64_t state;
  state = allsum_hash(state, 1);
  return state % limit;
}

// Replaces a run of bytes by nothing, by one byte repeated, or by a piece of the seed.
static void edit(const input *seed) {
  uint8_t piece[LONGEST_RUN];
  size_t longest = draw(2) ? 1 : LONGEST_RUN;
  size_t at = draw(current.count + 1);
  size_t removed = draw(MIN(longest, current.count - at) + 1);
  size_t from = draw(seed->count);
  size_t added = draw(MIN(longest, MIN(seed->count - from, MOST_BYTES - current.count)) + 1);
  if (draw(2)) {
    memcpy(piece, seed->bytes + from, added);
  } else {
    memset(piece, draw(2) ? seed->bytes[from] : (int)draw(256), added);
  }
  memmove(current.bytes + at + added, current.bytes + at + removed, current.count - at - removed);
  memcpy(current.bytes + at, piece, added);
  current.count = current.count - removed + added;
}

// In a block of exactly its size, so that AddressSanitizer sees a read past the end.
static void feed(void) {
  uint8_t *copy = malloc(current.count ? current.count : 1);
  REQUIRE(copy);
  LLVMFuzzerTestOneInput(memcpy(copy, current.bytes, current.count), current.count);
  free(copy);
}

static void show_input(int signal_number) {
  static const char heading[] = "The input was:\n";
  (void)signal_number;
  (void)!write(STDERR_FILENO, heading, sizeof heading - 1);
  (void)!write(STDERR_FILENO, current.bytes, current.count);
}

static void fuzz_from(const char *path) {
  input seed;
  FILE *file = fopen(path, "rbe");
  REQUIRE(file);
  seed.count = fread(seed.bytes, 1, MOST_BYTES, file);
  REQUIRE(fclose(file) == 0 && seed.count > 0);

  fuzz_accepted = 0;
  current = seed;
  feed();
  REQUIRE(fuzz_accepted == 1);
  for (int i = 0; i < INPUTS_PER_SEED; i++) {
    current = seed;
    for (size_t edits = 1 + draw(MOST_EDITS); edits > 0; edits--) edit(&seed);
    feed();
  }
  printf("%s: %zu of %d mutations accepted\n", path, fuzz_accepted - 1, INPUTS_PER_SEED);
  REQUIRE(fuzz_accepted > 1 && fuzz_accepted < INPUTS_PER_SEED);
}

int main(int argc, char **argv) {
  REQUIRE(argc > 1 && signal(SIGABRT, show_input) != SIG_ERR);
  for (int i = 1; i < argc; i++) fuzz_from(argv[i]);
  return EXIT_SUCCESS;
}
