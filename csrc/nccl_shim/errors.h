// Failures that no NCCL call has asked about.
#ifndef ALLSUM_NCCL_SHIM_ERRORS_H
#define ALLSUM_NCCL_SHIM_ERRORS_H

#include <stdbool.h>

#include "allsum.h"

// Whether allsum has failed on a communicator that the program has yet to destroy. Prints why.
bool shim_has_failed(void);

#endif  // ALLSUM_NCCL_SHIM_ERRORS_H
