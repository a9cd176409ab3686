// The header from C++, with a communicator that frees itself. It runs with or without a GPU.
#include <allsum.h>

#include <cstdio>
#include <cstdlib>
#include <memory>

using Communicator = std::unique_ptr<allsum_comm, decltype(&allsum_comm_destroy)>;

int main() {
  allsum_config config = ALLSUM_CONFIG_INIT;
  config.workspace_bytes = 2 << 20;
  allsum_comm *made = nullptr;
  allsum_status status = allsum_comm_init_all(&made, 1, nullptr, &config);
  Communicator comm(made, allsum_comm_destroy);

  allsum_args empty = ALLSUM_ARGS_INIT;
  empty.dtype = ALLSUM_FLOAT32;
  empty.tokens = 0;
  if (comm) status = allsum_all_reduce(comm.get(), &empty, nullptr);
  std::printf("allsum %d from C++: %s. %s\n", allsum_version(), allsum_status_name(status),
              allsum_last_error());
  return status == ALLSUM_OK || status == ALLSUM_ERROR_UNSUPPORTED ? EXIT_SUCCESS : EXIT_FAILURE;
}
