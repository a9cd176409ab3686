// What the NCCL shim tells the user. A program that was written for NCCL has no other way to ask.
#pragma once

#include "csrc/nccl_shim/abi.h"

enum { SHIM_TEXT_BYTES = 1024 };

// Prints one line to stderr.
__attribute__((format(printf, 1, 2))) void shim_log(const char *format, ...);

// Prints the text, keeps it for ncclGetLastError, and returns `result`.
__attribute__((format(printf, 2, 3))) nccl_result shim_fail(nccl_result result, const char *format,
                                                            ...);

// The latest text of shim_fail on any thread, or "".
void shim_latest_failure(char text[SHIM_TEXT_BYTES]);

nccl_result shim_result_of(allsum_status status);
