// The least that a program can do with allsum. It runs with or without a GPU.
#include <allsum.h>
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  if (allsum_version() < ALLSUM_VERSION) {
    (void)fputs("The library is older than the header.\n", stderr);
    return EXIT_FAILURE;
  }
  allsum_comm *comm = NULL;
  allsum_status status = allsum_comm_init_all(&comm, 1, NULL, NULL);
  printf("allsum %d from C: %s. %s\n", allsum_version(), allsum_status_name(status),
         allsum_last_error());
  allsum_comm_destroy(comm);
  return status == ALLSUM_OK || status == ALLSUM_ERROR_UNSUPPORTED ? EXIT_SUCCESS : EXIT_FAILURE;
}
