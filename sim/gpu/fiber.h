// Fibers: a stack for each kernel thread. One host thread switches between them.
#pragma once

#include <stddef.h>

typedef struct sim_fiber {
  void *stack_pointer;
  const void *stack;  // its lowest address
  size_t stack_bytes;
  struct sim_fiber *next_free;
} sim_fiber;

// Stands for the calling thread's own stack.
void sim_fiber_adopt(sim_fiber *fiber);

// A new fiber starts in `main`, which never returns. A reused one goes on from where it left.
sim_fiber *sim_fiber_acquire(void (*main)(void));
void sim_fiber_release(sim_fiber *fiber);

void sim_fiber_switch(sim_fiber *from, sim_fiber *to);
