// A replay makes no NCCL call, and PyTorch's watchdog asks only about eager ones. So a program that
// only replays graphs learns of a failure here, from the CUDA runtime's call.
#include <dlfcn.h>
#include <stddef.h>

#include "csrc/nccl_shim/attach.h"

enum { CUDA_ERROR_SYMBOL_NOT_FOUND = 500, CUDA_ERROR_LAUNCH_FAILED = 719 };

typedef int graph_launch_fn(void *graph, allsum_stream stream);
graph_launch_fn cudaGraphLaunch, cudaGraphLaunch_ptsz;  // NOLINT(readability-identifier-naming)

// A process may hold several runtimes, loaded locally, so the caller's own is asked first.
static graph_launch_fn *find_real(const char *name, graph_launch_fn *ours, const void *caller) {
  Dl_info object;
  void *library =
      dladdr(caller, &object) ? dlopen(object.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  graph_launch_fn *real = library ? (graph_launch_fn *)dlsym(library, name) : NULL;
  if (library) dlclose(library);
  return real && real != ours ? real : (graph_launch_fn *)dlsym(RTLD_NEXT, name);
}

// The search takes microseconds, and a thread's launches nearly all come from one place.
#define DEFINE_GRAPH_LAUNCH(name)                                    \
  int name(void *graph, allsum_stream stream) {                      \
    static _Thread_local const void *caller;                         \
    static _Thread_local graph_launch_fn *real;                      \
    if (shim_has_failed()) return CUDA_ERROR_LAUNCH_FAILED;          \
    if (caller != __builtin_return_address(0)) {                     \
      caller = __builtin_return_address(0);                          \
      real = find_real(#name, name, caller);                         \
    }                                                                \
    return real ? real(graph, stream) : CUDA_ERROR_SYMBOL_NOT_FOUND; \
  }

DEFINE_GRAPH_LAUNCH(cudaGraphLaunch)
DEFINE_GRAPH_LAUNCH(cudaGraphLaunch_ptsz)
