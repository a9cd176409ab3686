#include "sim/gpu/fiber.h"

#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>

#include "sim/world.h"

// NOLINTBEGIN(*-reserved-identifier,cert-dcl*,readability-identifier-naming): ASan's names
__attribute__((weak)) void __sanitizer_start_switch_fiber(void **save, const void *stack, size_t);
__attribute__((weak)) void __sanitizer_finish_switch_fiber(void *save, const void **, size_t *);
// NOLINTEND(*-reserved-identifier,cert-dcl*,readability-identifier-naming)

// The odd 64 bytes spread the stacks over the cache's sets.
enum {
  STACK_BYTES = (12 << 10) + 64,
  ASAN_STACK_BYTES = (48 << 10) + 64,
  MAPPING_BYTES = 32 << 20
};

// Lies under each stack. Guard pages would take two kernel mappings a fiber, and there are too few.
static const uint64_t CANARY = 0x5AFE57AC5AFE57AC;

// Saves the callee-saved registers on this stack, and restores them from the other.
void sim_swap_stacks(void **save, void *load);

#if defined(__x86_64__)
enum { FRAME_WORDS = 8, RETURN_ADDRESS_WORD = 6 };
__asm__(
    ".pushsection .text\n"
    "sim_swap_stacks:\n"
    "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "  mov %rsp, (%rdi)\n"
    "  mov %rsi, %rsp\n"
    "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
    "  ret\n"
    ".popsection");
#elif defined(__aarch64__)
enum { FRAME_WORDS = 20, RETURN_ADDRESS_WORD = 1 };
__asm__(
    ".pushsection .text\n"
    ".balign 4\n"
    "sim_swap_stacks:\n"
    "  stp x29, x30, [sp, -160]!\n"
    "  stp x19, x20, [sp, 16]; stp x21, x22, [sp, 32]; stp x23, x24, [sp, 48]\n"
    "  stp x25, x26, [sp, 64]; stp x27, x28, [sp, 80]; stp d8, d9, [sp, 96]\n"
    "  stp d10, d11, [sp, 112]; stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]\n"
    "  mov x2, sp; str x2, [x0]\n"
    "  mov sp, x1\n"
    "  ldp x19, x20, [sp, 16]; ldp x21, x22, [sp, 32]; ldp x23, x24, [sp, 48]\n"
    "  ldp x25, x26, [sp, 64]; ldp x27, x28, [sp, 80]; ldp d8, d9, [sp, 96]\n"
    "  ldp d10, d11, [sp, 112]; ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]\n"
    "  ldp x29, x30, [sp], 160\n"
    "  ret\n"
    ".popsection");
#else
#error "The simulator's fibers need x86-64 or AArch64"
#endif

static sim_fiber *free_fibers;
static void (*fiber_main)(void);

void sim_fiber_adopt(sim_fiber *fiber) {
  pthread_attr_t attributes;
  void *stack = NULL;
  pthread_getattr_np(pthread_self(), &attributes);
  pthread_attr_getstack(&attributes, &stack, &fiber->stack_bytes);
  pthread_attr_destroy(&attributes);
  fiber->stack = stack;
}

static void enter(void) {
  if (__sanitizer_finish_switch_fiber) __sanitizer_finish_switch_fiber(NULL, NULL, NULL);
  fiber_main();
}

// Stacks are cut from the top, and leave room at the bottom for one that overflows.
static char *new_stack(size_t bytes) {
  static char *mapping;
  static size_t left;
  if (left < bytes + (64 << 10)) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    mapping = mmap(NULL, MAPPING_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (mapping == MAP_FAILED) sim_fault("cannot map stacks for kernel threads");
    madvise(mapping, MAPPING_BYTES, MADV_NOHUGEPAGE);  // a fiber touches a page or two
    left = MAPPING_BYTES;
  }
  left -= bytes;
  return mapping + left;
}

// The fiber's record sits at the top of its own stack.
static sim_fiber *new_fiber(void) {
  size_t bytes = __sanitizer_start_switch_fiber ? ASAN_STACK_BYTES : STACK_BYTES;
  char *stack = new_stack(bytes);
  *(uint64_t *)stack = CANARY;
  sim_fiber *fiber = (sim_fiber *)(stack + bytes) - 1;
  uintptr_t *frame = (uintptr_t *)fiber - FRAME_WORDS;
  frame[RETURN_ADDRESS_WORD] = (uintptr_t)enter;
  *fiber = (sim_fiber){.stack_pointer = frame, .stack = stack, .stack_bytes = bytes};
  return fiber;
}

sim_fiber *sim_fiber_acquire(void (*main)(void)) {
  fiber_main = main;
  sim_fiber *fiber = free_fibers;
  if (!fiber) return new_fiber();
  free_fibers = fiber->next_free;
  return fiber;
}

void sim_fiber_release(sim_fiber *fiber) {
  if (*(const uint64_t *)fiber->stack != CANARY) sim_fault("a kernel thread overflowed its stack");
  fiber->next_free = free_fibers;
  free_fibers = fiber;
}

void sim_fiber_switch(sim_fiber *from, sim_fiber *to) {
  if (!__sanitizer_start_switch_fiber) {
    sim_swap_stacks(&from->stack_pointer, to->stack_pointer);
    return;
  }
  void *save = NULL;
  __sanitizer_start_switch_fiber(&save, to->stack, to->stack_bytes);
  sim_swap_stacks(&from->stack_pointer, to->stack_pointer);
  __sanitizer_finish_switch_fiber(save, NULL, NULL);
}
