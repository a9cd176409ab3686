// The communicator.
#ifndef ALLSUM_COMM_COMM_H
#define ALLSUM_COMM_COMM_H

#include "csrc/comm/nodes.h"
#include "csrc/comm/plan.h"
#include "csrc/comm/settings.h"
#include "csrc/ipc/error.h"

// One of allsum_mem_alloc's.
typedef struct allsum_buffer {
  struct allsum_buffer *next;
  allsum_peer_memory memory;
} allsum_buffer;

struct allsum_comm {
  int rank;
  int ranks_per_gpu;
  bool has_multicast;  // on any rank
  allsum_terms terms;
  allsum_board board;
  allsum_device device;
  allsum_kernels kernels;
  allsum_workspace workspace;
  allsum_buffer *buffers;
  uint64_t buffers_made;
  allsum_kernel_args args;  // the next launch's; what never changes is filled in at init
  uint64_t calls;
  allsum_counters launches[2];  // one-shot, two-shot
  CUevent last_eager_call;
  unsigned long long last_eager_stream;
  allsum_nodes nodes;
  allsum_settings settings;
  char why_on_host[ALLSUM_ERROR_TEXT_BYTES];  // empty unless init fell back to host memory
};

// Collective: takes a communicator whose board is open through the rest of init. `status` is the
// result of reading its settings.
allsum_status allsum_comm_set_up(allsum_comm *comm, allsum_status status);

// Frees a communicator at any stage of init. None of its kernels may be running.
void allsum_comm_release(allsum_comm *comm);

// Cheap enough for every call: allsum_comm_status without the search for dead ranks.
allsum_status allsum_comm_check(const allsum_comm *comm, allsum_failure *failure);

// The buffer that holds all of these bytes, or NULL.
const allsum_peer_memory *allsum_find_buffer(const allsum_comm *comm, const void *start,
                                             size_t bytes);

// Prints a line under ALLSUM_DEBUG.
__attribute__((format(printf, 2, 3))) void allsum_log(const allsum_comm *comm, const char *format,
                                                      ...);

#endif  // ALLSUM_COMM_COMM_H
