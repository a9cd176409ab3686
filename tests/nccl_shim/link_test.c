// The two libraries as the dynamic linker sees them, with a real NCCL and no GPU.
#include <dlfcn.h>
#include <nccl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/gtest_adapter/test.h"

#define CALL(library, name, ...) ((__typeof__(name) *)find(library, #name))(__VA_ARGS__)

static void *load(const char *path, int scope) {
  void *library = dlopen(path, RTLD_NOW | scope);
  CHECKF(library, "%s", dlerror());
  return library;
}

static void *find(void *library, const char *name) {
  void *function = dlsym(library, name);
  CHECKF(function, "%s", dlerror());
  return function;
}

static void fail_process(void) { _exit(EXIT_FAILURE); }

// Neither library can be unloaded.
static void in_fresh_process(void (*body)(void)) {
  pid_t child = fork();
  if (child == 0) {
    test_on_rank(fail_process);
    body();
    _exit(EXIT_SUCCESS);
  }
  int status = -1;
  CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static void check_forwarding(void *shim, void *nccl) {
  CHECK(find(shim, "ncclGroupStart") != find(nccl, "ncclGroupStart"));
  CHECK(CALL(shim, ncclGroupStart, ) == ncclSuccess);
  CHECK(CALL(nccl, ncclGroupStart, ) == ncclSuccess);
  CHECK(CALL(nccl, ncclGroupEnd, ) == ncclSuccess);
  CHECK(CALL(shim, ncclGroupEnd, ) == ncclSuccess);
  CHECK(CALL(shim, ncclGroupEnd, ) == ncclInvalidUsage);
  CHECK(CALL(shim, ncclAllReduce, NULL, NULL, 1, ncclFloat32, ncclSum, NULL, NULL) ==
        ncclInvalidArgument);
  CHECK(strstr(CALL(shim, ncclGetLastError, NULL), "comm argument is NULL"));
}

static void preload(void) {
  void *shim = load(PRELOAD_LIBRARY, RTLD_GLOBAL);
  CHECK(!dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD));
  CHECK(CALL(shim, ncclGroupStart, ) == ncclSystemError);
  CHECK(strstr(CALL(shim, ncclGetLastError, NULL), "has loaded no libnccl.so.2"));
  check_forwarding(shim, load(NCCL_LIBRARY, RTLD_LOCAL));
}

TEST(link, the_preload_library_loads_no_nccl_and_finds_a_later_local_one) {
  in_fresh_process(preload);
}

static void open_by_path(void) {
  void *nccl = load(NCCL_LIBRARY, RTLD_LOCAL);
  void *shim = load(PATH_LIBRARY, RTLD_LOCAL);
  CHECK(find(shim, "ncclSend") == find(nccl, "ncclSend"));
  CHECK(find(shim, "ncclCommWindowRegister") == find(nccl, "ncclCommWindowRegister"));
  CHECK(!dlsym(shim, "shim_acquire"));
  check_forwarding(shim, nccl);
}

TEST(link, the_path_library_offers_every_nccl_call) { in_fresh_process(open_by_path); }
