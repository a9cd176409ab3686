// A user's program on a machine with no GPU: it links, starts, and is told why init fails.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "allsum.h"

static int gather_alone(void *user, const void *mine, void *all, size_t bytes) {
  (void)user;
  memcpy(all, mine, bytes);
  return 0;
}

static int fail(const char *reason) {
  (void)fprintf(stderr, "%s\n", reason);
  return EXIT_FAILURE;
}

int main(void) {
  setenv("CUDA_VISIBLE_DEVICES", "", 1);  // for machines that do have one
  const char *missing = dlopen("libcuda.so.1", RTLD_LAZY) ? "GPU" : "driver";

  allsum_comm *comm = NULL;
  allsum_status status = allsum_comm_init(&comm, 0, 1, gather_alone, NULL, NULL);
  printf("%s: %s\n", allsum_status_name(status), allsum_last_error());

  if (allsum_version() != ALLSUM_VERSION) return fail("the version is not the header's");
  if (status != ALLSUM_ERROR_UNSUPPORTED) return fail("expected ALLSUM_ERROR_UNSUPPORTED");
  if (!strstr(allsum_last_error(), missing)) return fail("the message omits what is missing");
  if (comm) return fail("a failed init returned a communicator");
  return EXIT_SUCCESS;
}
