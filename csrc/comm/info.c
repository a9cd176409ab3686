// allsum_comm_info, and the debug log.
#include <stdarg.h>
#include <stdio.h>

#include "csrc/base/public_structs.h"
#include "csrc/comm/registry.h"

static allsum_info info_of(const allsum_communicator *comm) {
  return (allsum_info){
      .struct_size = sizeof(allsum_info),
      .rank = comm->rank,
      .size = comm->params.ranks,
      .device = comm->device.handle,
      .numa_node = comm->device.numa_node,
      .ranks_per_gpu = comm->ranks_per_gpu,
      .max_blocks = comm->params.blocks[0],
      .workspace_bytes = comm->workspace.memory.bytes,
      .tuning = comm->params.tuning.source,
      .calls = comm->calls,
      .one_shot = comm->launches[0],
      .two_shot = comm->launches[1],
      .transport = comm->workspace.is_on_host ? ALLSUM_TRANSPORT_HOST : ALLSUM_TRANSPORT_PEER,
      .nodes = comm->nodes.count,
      .why_on_host = comm->why_on_host,
      .serve_up_to = comm->params.tuning.serving.up_to_bytes,
      .why_up_to = comm->params.tuning.serving.reason};
}

allsum_status allsum_comm_info(const allsum_comm *handle, allsum_info *info) {
  allsum_communicator *comm = NULL;
  ALLSUM_TRY(allsum_lock(handle, ALLSUM_OPEN, &comm));
  allsum_info found = info_of(comm);
  allsum_unlock(comm);
  ALLSUM_TRY(ALLSUM_CHECK_STRUCT(info, "info"));
  allsum_copy_struct(info, &found);
  return ALLSUM_OK;
}

void allsum_log(const allsum_communicator *comm, const char *format, ...) {
  if (!comm->settings.debug) return;
  char line[ALLSUM_ERROR_TEXT_BYTES];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  (void)fprintf(stderr, "allsum rank %d of %d: %s\n", comm->rank, comm->params.ranks, line);
}
