// Exported buffers that their owner has let go of, but that a peer still has mapped.
#ifndef ALLSUM_IPC_PARKING_H
#define ALLSUM_IPC_PARKING_H

#include "csrc/ipc/board.h"
#include "csrc/ipc/device.h"

// If even this fails, the buffer stays until the process ends, which is the safe side.
void allsum_park(CUdeviceptr address, uint64_t number, const allsum_board *board,
                 const allsum_device *device);

// Frees the buffers that no peer holds any more.
void allsum_reap_parked(void);

#endif  // ALLSUM_IPC_PARKING_H
