// How ranks find the segment. Both leave it open on success, and to be closed in any case.
#pragma once

#include "csrc/ipc/shared_segment.h"

allsum_status allsum_rendezvous_by_callback(allsum_segment *segment, int rank, int size,
                                            allsum_all_gather_fn all_gather, void *user);

// Ranks meet only if they have the same user, `path` and `job`.
allsum_status allsum_rendezvous_by_path(allsum_segment *segment, int rank, int size,
                                        const char *path, uint64_t job);

// Reads the segment's name from the bytes of a rendezvous file.
bool allsum_parse_rendezvous(const char *bytes, size_t count, char name[ALLSUM_SEGMENT_NAME_BYTES]);
