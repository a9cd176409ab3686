// Stages an input with the copy engine.
#include "csrc/base/arithmetic.h"
#include "csrc/base/error.h"
#include "csrc/call/call.h"

static allsum_status copy(char *to, const char *from, size_t bytes, CUstream stream) {
  return ALLSUM_CU(MemcpyDtoDAsync, (CUdeviceptr)to, (CUdeviceptr)from, bytes, stream);
}

static allsum_status copy_rows(char *to, size_t pitch, const char *from, const allsum_view *view,
                               size_t rows, CUstream stream) {
  CUDA_MEMCPY2D rectangle = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                             .srcDevice = (CUdeviceptr)from,
                             .srcPitch = view->stride,
                             .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                             .dstDevice = (CUdeviceptr)to,
                             .dstPitch = pitch,
                             .WidthInBytes = view->row_bytes,
                             .Height = rows};
  return ALLSUM_CU(Memcpy2DAsync, &rectangle, stream);
}

allsum_status allsum_stage_by_copy(const allsum_call *call, allsum_chunk chunk, char *staging,
                                   CUstream stream) {
  uint64_t first = chunk.first;
  uint64_t bytes = chunk.bytes;
  const allsum_view *input = &call->views[ALLSUM_INPUT];
  size_t width = input->row_bytes;
  size_t pitch = call->norm ? CEIL_DIV(width, ALLSUM_PACKET_BYTES) * ALLSUM_PACKET_BYTES : width;
  if (pitch != width) {
    ALLSUM_TRY(ALLSUM_CU(MemsetD8Async, (CUdeviceptr)staging, 0, bytes / width * pitch, stream));
  } else if (allsum_is_dense(input)) {
    return copy(staging, input->data + first, bytes, stream);
  }
  // Whole rows go together, unless they lie further apart than a 2D copy can step.
  for (uint64_t end = first + bytes; first < end;) {
    size_t column = first % width;
    size_t rows = column == 0 && input->stride <= INT32_MAX ? (end - first) / width : 0;
    size_t taken = rows ? rows * width : MIN(width - column, end - first);
    const char *from = input->data + first / width * input->stride + column;
    ALLSUM_TRY(rows ? copy_rows(staging, pitch, from, input, rows, stream)
                    : copy(staging, from, taken, stream));
    staging += rows ? rows * pitch : taken + (pitch - width);
    first += taken;
  }
  return ALLSUM_OK;
}
