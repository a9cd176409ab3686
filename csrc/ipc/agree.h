// Ends a step that may have failed on some ranks, so that it fails on all or on none.
#pragma once

#include "csrc/base/error.h"
#include "csrc/ipc/shared_segment.h"

enum { ALLSUM_PAYLOAD_BYTES = ALLSUM_MESSAGE_BYTES - ALLSUM_ERROR_TEXT_BYTES - sizeof(int32_t) };

// Gathers each rank's `status`, error text and `bytes` of payload. Returns the lowest failed rank's
// status, with its text. `all` has room for ALLSUM_MAX_RANKS payloads.
allsum_status allsum_agree(allsum_segment *segment, allsum_status status, const void *mine,
                           void *all, size_t bytes);

// The same through the caller's callback, before there is a segment.
allsum_status allsum_agree_through(allsum_all_gather_fn all_gather, void *user, int size,
                                   allsum_status status, const void *mine, void *all, size_t bytes);
