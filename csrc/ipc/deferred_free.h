// Frees an exported buffer later, once no peer has it mapped any more.
#pragma once

#include "csrc/ipc/device.h"
#include "csrc/ipc/shared_segment.h"

// If even this fails, the buffer stays until the process ends, which is the safe side.
void allsum_defer_free(CUdeviceptr address, uint64_t number, const allsum_segment *segment,
                       const allsum_device *device);

// Frees the buffers that no peer has mapped any more.
void allsum_run_deferred_frees(void);
