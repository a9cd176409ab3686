// The kernels that are compiled. A variant is (exchange, most ranks, depth), and each list is
// sorted by ranks and then depth. Depth is the number of packets that a thread handles at once.
//
// Each variant is compiled in several kinds. Ranks may run different kinds in one call, since equal
// depths send the same bytes. In the lists, X has every kind but the fallback, F has only the
// fallback, and W is a fallback for rows too wide for registers, which uses local memory.
#pragma once

#define ALLSUM_WIDE_DEPTH 16

// All but the fallback need whole, aligned packets. A kernel starts with a cold instruction cache,
// so each branch around an unused feature costs a miss. That is why there are specialised kinds.
typedef enum {
  ALLSUM_KIND_fallback,     // any call
  ALLSUM_KIND_all_fusions,  // the norm of a 16-bit type, with any fusions
  ALLSUM_KIND_basic,        // a sum, with or without residual + RMSNorm
  ALLSUM_KIND_moe,          // this and the rest: the basic norm in bf16, plus one fusion
  ALLSUM_KIND_fp8_static,
  ALLSUM_KIND_fp8_token,
  ALLSUM_KIND_fp8_group,
  ALLSUM_KIND_nvfp4,
  ALLSUM_KINDS,
} allsum_kind;

// clang-format off
#define ALLSUM_PUSH_ONE_SHOT_VARIANTS(X, F, W)                             \
  X(push_one_shot, 2, 1) X(push_one_shot, 2, 2) X(push_one_shot, 2, 4)     \
  X(push_one_shot, 4, 1) X(push_one_shot, 4, 2)                            \
  X(push_one_shot, 8, 1) X(push_one_shot, 8, 2)                            \
  F(push_one_shot, 16, 1) F(push_one_shot, 16, 2) F(push_one_shot, 16, 4)  \
  W(push_one_shot, 16, 16)

#define ALLSUM_PUSH_TWO_SHOT_VARIANTS(X, F, W)                             \
  X(push_two_shot, 4, 1) X(push_two_shot, 4, 2) X(push_two_shot, 4, 4)     \
  X(push_two_shot, 8, 1) X(push_two_shot, 8, 2) X(push_two_shot, 8, 4)     \
  F(push_two_shot, 16, 1) F(push_two_shot, 16, 2) F(push_two_shot, 16, 4)  \
  W(push_two_shot, 16, 16)

#define ALLSUM_PULL_ONE_SHOT_VARIANTS(X, F, W)                             \
  X(pull_one_shot, 2, 4) X(pull_one_shot, 4, 2) X(pull_one_shot, 8, 1)     \
  F(pull_one_shot, 16, 1) F(pull_one_shot, 16, 2) F(pull_one_shot, 16, 4)  \
  W(pull_one_shot, 16, 16)

#define ALLSUM_PULL_TWO_SHOT_VARIANTS(X, F, W)                             \
  X(pull_two_shot, 2, 4) X(pull_two_shot, 4, 4) X(pull_two_shot, 8, 4)     \
  F(pull_two_shot, 16, 4)                                                  \
  W(pull_two_shot, 16, 16)

// Of the specialised norms, these two have only basic and fp8_static, in bf16.
#define ALLSUM_PUSH_PARTS_VARIANTS(X, F, W)                                \
  X(push_parts, 2, 1) X(push_parts, 4, 1) X(push_parts, 8, 1)              \
  F(push_parts, 16, 1)

#define ALLSUM_PULL_PARTS_VARIANTS(X, F, W)                                \
  X(pull_parts, 2, 2) X(pull_parts, 4, 2) X(pull_parts, 8, 2)              \
  F(pull_parts, 16, 2)                                                     \
  W(pull_parts, 16, 16)
// clang-format on
