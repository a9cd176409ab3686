// Public structs, which a caller may have from an older header, with fewer fields at the end.
#pragma once

#include <string.h>

#include "csrc/base/arithmetic.h"
#include "csrc/base/error.h"

#define ALLSUM_END_OF(type, field) (offsetof(type, field) + sizeof(__typeof__(((type *)0)->field)))

// Where each ended when it was first released. A new field must start beyond that version's
// padding.
// clang-format off
#define ALLSUM_FIRST_SIZE(object) _Generic((object),          \
  allsum_config: ALLSUM_END_OF(allsum_config, transport),     \
  allsum_failure: ALLSUM_END_OF(allsum_failure, call),        \
  allsum_args: ALLSUM_END_OF(allsum_args, moe),               \
  allsum_moe: ALLSUM_END_OF(allsum_moe, shared_stride),       \
  allsum_norm: ALLSUM_END_OF(allsum_norm, quant),             \
  allsum_quant: ALLSUM_END_OF(allsum_quant, scales_stride),   \
  allsum_info: ALLSUM_END_OF(allsum_info, why_up_to),         \
  allsum_plan: ALLSUM_END_OF(allsum_plan, launches))
// clang-format on

// Refuses a null or wrongly tagged struct. `name` is that of its type, without allsum_.
#define ALLSUM_CHECK_STRUCT(given, name) \
  allsum_check_struct((const size_t *)(given), ALLSUM_FIRST_SIZE(*(given)), sizeof *(given), name)

__attribute__((cold)) void allsum_explain_struct(const size_t *tag, size_t size, const char *name);

static inline allsum_status allsum_check_struct(const size_t *tag, size_t first_size, size_t size,
                                                const char *name) {
  if (tag && *tag >= first_size && *tag <= size && *tag % sizeof *tag == 0) return ALLSUM_OK;
  allsum_explain_struct(tag, size, name);
  return ALLSUM_ERROR_ARGUMENT;
}

// Copies the fields that both have, after the tag. One is checked, and the other is the library's.
static inline void allsum_copy_struct(void *to, const void *from) {
  size_t to_size = *(const size_t *)to;
  size_t from_size = *(const size_t *)from;
  memcpy((size_t *)to + 1, (const size_t *)from + 1, MIN(to_size, from_size) - sizeof(size_t));
}
