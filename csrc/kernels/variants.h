// The kernels that are compiled, as X(exchange, most ranks, depth), by rising ranks and depth.
// Depth is the number of packets that a thread handles at once. Each exists for every dtype and
// epilogue, and twice. The lean kernel takes whole, aligned packets, and neither a pre-norm nor
// widened weights. The general one takes anything. Ranks may mix the two.
#ifndef ALLSUM_KERNELS_VARIANTS_H
#define ALLSUM_KERNELS_VARIANTS_H

// clang-format off
#define ALLSUM_PUSH_ONE_SHOT_VARIANTS(X)                                \
  X(push_one_shot, 2, 1) X(push_one_shot, 2, 2) X(push_one_shot, 2, 4)  \
  X(push_one_shot, 4, 1) X(push_one_shot, 4, 2)                         \
  X(push_one_shot, 8, 1) X(push_one_shot, 8, 2)                         \
  X(push_one_shot, 16, 2)

#define ALLSUM_PUSH_TWO_SHOT_VARIANTS(X)                                \
  X(push_two_shot, 4, 1) X(push_two_shot, 4, 2) X(push_two_shot, 4, 4)  \
  X(push_two_shot, 8, 1) X(push_two_shot, 8, 2) X(push_two_shot, 8, 4)  \
  X(push_two_shot, 16, 2)

#define ALLSUM_PULL_ONE_SHOT_VARIANTS(X)                                \
  X(pull_one_shot, 2, 4) X(pull_one_shot, 4, 2) X(pull_one_shot, 8, 1)  \
  X(pull_one_shot, 16, 1)

#define ALLSUM_PULL_TWO_SHOT_VARIANTS(X)                                \
  X(pull_two_shot, 2, 4) X(pull_two_shot, 4, 4) X(pull_two_shot, 8, 4)  \
  X(pull_two_shot, 16, 4)
// clang-format on

// Each exchange also has a general norm kernel of this depth, for rows that fit no other. It keeps
// its packets in local memory.
#define ALLSUM_WIDE_DEPTH 16
#define ALLSUM_WIDE_VARIANT(X, exchange) X(exchange, 16, 16)

#endif  // ALLSUM_KERNELS_VARIANTS_H
