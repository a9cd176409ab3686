// The kernels that are compiled, as (exchange, most ranks, depth), by rising ranks and depth. Depth
// is the number of packets that a thread handles at once. Ranks may mix the kinds of kernel, since
// equal depths put the same bytes on the wire.
//
// An X has every kind but the general one, and a G only that. So has a W, which is for rows that
// fit no other, and keeps its packets in local memory.
#ifndef ALLSUM_KERNELS_VARIANTS_H
#define ALLSUM_KERNELS_VARIANTS_H

#define ALLSUM_WIDE_DEPTH 16

// All but the first take only whole, aligned packets. A kernel runs once, from a cold instruction
// cache, so each branch around a step that it does not take costs a miss. Hence the narrow kinds.
typedef enum {
  ALLSUM_KIND_general,  // anything
  ALLSUM_KIND_rich,     // the norm of a 16-bit type, with any fusions
  ALLSUM_KIND_lean,     // a sum, with or without the usual norm
  ALLSUM_KIND_experts,  // this and the rest: the usual norm in bf16, with one more fusion
  ALLSUM_KIND_fp8_static,
  ALLSUM_KIND_fp8_token,
  ALLSUM_KIND_fp8_group,
  ALLSUM_KIND_nvfp4,
  ALLSUM_KINDS,
} allsum_kind;

// clang-format off
#define ALLSUM_PUSH_ONE_SHOT_VARIANTS(X, G, W)                             \
  X(push_one_shot, 2, 1) X(push_one_shot, 2, 2) X(push_one_shot, 2, 4)     \
  X(push_one_shot, 4, 1) X(push_one_shot, 4, 2)                            \
  X(push_one_shot, 8, 1) X(push_one_shot, 8, 2)                            \
  G(push_one_shot, 16, 1) G(push_one_shot, 16, 2) G(push_one_shot, 16, 4)  \
  W(push_one_shot, 16, 16)

#define ALLSUM_PUSH_TWO_SHOT_VARIANTS(X, G, W)                             \
  X(push_two_shot, 4, 1) X(push_two_shot, 4, 2) X(push_two_shot, 4, 4)     \
  X(push_two_shot, 8, 1) X(push_two_shot, 8, 2) X(push_two_shot, 8, 4)     \
  G(push_two_shot, 16, 1) G(push_two_shot, 16, 2) G(push_two_shot, 16, 4)  \
  W(push_two_shot, 16, 16)

#define ALLSUM_PULL_ONE_SHOT_VARIANTS(X, G, W)                             \
  X(pull_one_shot, 2, 4) X(pull_one_shot, 4, 2) X(pull_one_shot, 8, 1)     \
  G(pull_one_shot, 16, 1) G(pull_one_shot, 16, 2) G(pull_one_shot, 16, 4)  \
  W(pull_one_shot, 16, 16)

#define ALLSUM_PULL_TWO_SHOT_VARIANTS(X, G, W)                             \
  X(pull_two_shot, 2, 4) X(pull_two_shot, 4, 4) X(pull_two_shot, 8, 4)     \
  G(pull_two_shot, 16, 4)                                                  \
  W(pull_two_shot, 16, 16)

// Of the narrow norms, the exchanges of parts have only lean and fp8_static, in bf16.
#define ALLSUM_PUSH_PARTS_VARIANTS(X, G, W)                                \
  X(push_parts, 2, 1) X(push_parts, 4, 1) X(push_parts, 8, 1)              \
  G(push_parts, 16, 1)

#define ALLSUM_PULL_PARTS_VARIANTS(X, G, W)                                \
  X(pull_parts, 2, 2) X(pull_parts, 4, 2) X(pull_parts, 8, 2)              \
  G(pull_parts, 16, 2)                                                     \
  W(pull_parts, 16, 16)
// clang-format on

#endif  // ALLSUM_KERNELS_VARIANTS_H
