#include "sim/sanitizers.h"

// NOLINTBEGIN(*-reserved-identifier,cert-dcl*,readability-identifier-naming): the runtimes' names
__attribute__((weak)) void AnnotateIgnoreWritesBegin(const char *file, int line);
__attribute__((weak)) void AnnotateIgnoreWritesEnd(const char *file, int line);
__attribute__((weak)) void AnnotateIgnoreSyncBegin(const char *file, int line);
__attribute__((weak)) void AnnotateIgnoreSyncEnd(const char *file, int line);
const char *__asan_default_options(void);
const char *__tsan_default_options(void);

// That check would map megabytes for each of thousands of fibers.
const char *__asan_default_options(void) { return "detect_stack_use_after_return=0"; }

// A GPU worker is alive at every exit, and by default that costs a second.
const char *__tsan_default_options(void) { return "atexit_sleep_ms=0"; }
// NOLINTEND(*-reserved-identifier,cert-dcl*,readability-identifier-naming)

void sim_hide_from_tsan(void) {
  if (!AnnotateIgnoreWritesBegin) return;
  AnnotateIgnoreWritesBegin(__FILE__, __LINE__);  // reads too
  AnnotateIgnoreSyncBegin(__FILE__, __LINE__);
}

void sim_show_to_tsan(void) {
  if (!AnnotateIgnoreWritesEnd) return;
  AnnotateIgnoreSyncEnd(__FILE__, __LINE__);
  AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
}
