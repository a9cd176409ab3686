#include "csrc/ipc/agree.h"

#include <string.h>

// Frozen, like the segment.
typedef struct {
  int32_t status;
  char error[ALLSUM_ERROR_TEXT_BYTES];
  char payload[ALLSUM_PAYLOAD_BYTES];
} message;

_Static_assert(sizeof(message) == ALLSUM_MESSAGE_BYTES, "a message fills its place on the segment");

static message compose(allsum_status status, const void *payload, size_t bytes) {
  message mine = {.status = (int32_t)status};
  if (status != ALLSUM_OK) memcpy(mine.error, allsum_last_error(), strlen(allsum_last_error()));
  if (bytes) memcpy(mine.payload, payload, bytes);
  return mine;
}

static allsum_status read_all(const message *messages, int size, void *all, size_t bytes) {
  for (int rank = 0; rank < size; rank++) {
    if (messages[rank].status != ALLSUM_OK) {
      return ALLSUM_FAIL((allsum_status)messages[rank].status, "rank %d: %.*s", rank,
                         ALLSUM_ERROR_TEXT_BYTES, messages[rank].error);
    }
    if (bytes) memcpy((char *)all + (size_t)rank * bytes, messages[rank].payload, bytes);
  }
  return ALLSUM_OK;
}

allsum_status allsum_agree(allsum_segment *segment, allsum_status status, const void *mine,
                           void *all, size_t bytes) {
  message own = compose(status, mine, bytes);
  message messages[ALLSUM_MAX_RANKS];
  allsum_status gathered =
      (allsum_status)allsum_segment_all_gather(segment, &own, messages, sizeof own);
  if (gathered == ALLSUM_OK) return read_all(messages, segment->size, all, bytes);
  return status == ALLSUM_OK ? gathered
                             : ALLSUM_FAIL(status, "rank %d: %s", segment->rank, own.error);
}

allsum_status allsum_agree_through(allsum_all_gather_fn all_gather, void *user, int size,
                                   allsum_status status, const void *mine, void *all,
                                   size_t bytes) {
  message own = compose(status, mine, bytes);
  message messages[ALLSUM_MAX_RANKS] = {0};
  int result = all_gather(user, &own, messages, sizeof own);
  if (result == 0) return read_all(messages, size, all, bytes);
  return ALLSUM_FAIL(ALLSUM_ERROR_SYSTEM, "the all_gather callback returned %d", result);
}
