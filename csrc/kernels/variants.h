// The kernels that are compiled, as (exchange, most ranks, depth), by rising ranks and depth. Depth
// is the number of packets that a thread handles at once. There are three kinds, which ranks may
// mix, since equal depths put the same bytes on the wire:
//
//   lean     whole, aligned packets, summed, with or without the usual norm
//   rich     the same in a 16-bit type, with every fusion
//   general  anything
//
// An X has the first two kinds, and a G the third. So has a W, which is for rows that fit no other,
// and keeps its packets in local memory.
#ifndef ALLSUM_KERNELS_VARIANTS_H
#define ALLSUM_KERNELS_VARIANTS_H

#define ALLSUM_WIDE_DEPTH 16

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

// The exchanges of parts have no lean norm.
#define ALLSUM_PUSH_PARTS_VARIANTS(X, G, W)                                \
  X(push_parts, 2, 1) X(push_parts, 4, 1) X(push_parts, 8, 1)              \
  G(push_parts, 16, 1)

#define ALLSUM_PULL_PARTS_VARIANTS(X, G, W)                                \
  X(pull_parts, 2, 2) X(pull_parts, 4, 2) X(pull_parts, 8, 2)              \
  G(pull_parts, 16, 2)                                                     \
  W(pull_parts, 16, 16)
// clang-format on

#endif  // ALLSUM_KERNELS_VARIANTS_H
