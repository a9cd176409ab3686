#include "csrc/plan/collective.h"

const allsum_collective_traits allsum_traits_of[ALLSUM_COLLECTIVES] = {
    [ALLSUM_ALL_REDUCE] = {"all_reduce", ALLSUM_TOKENS, ALLSUM_TOKENS, .reduces = true},
    [ALLSUM_ALL_GATHER] = {"all_gather", ALLSUM_TOKENS, ALLSUM_PARTS, .reduces = false},
    [ALLSUM_REDUCE_SCATTER] = {"reduce_scatter", ALLSUM_PARTS, ALLSUM_TOKENS, .reduces = true},
    [ALLSUM_BROADCAST] = {"broadcast", ALLSUM_TOKENS, ALLSUM_TOKENS, .only_root_sends = true},
    [ALLSUM_REDUCE] = {"reduce", ALLSUM_TOKENS, ALLSUM_TOKENS, .reduces = true,
                       .only_root_receives = true},
    [ALLSUM_ALL_TO_ALL] = {"all_to_all", ALLSUM_PARTS, ALLSUM_PARTS, .reduces = false},
    [ALLSUM_GATHER] = {"gather", ALLSUM_TOKENS, ALLSUM_PARTS, .only_root_receives = true},
    [ALLSUM_SCATTER] = {"scatter", ALLSUM_PARTS, ALLSUM_TOKENS, .only_root_sends = true},
    [ALLSUM_BARRIER] = {"barrier", ALLSUM_NO_ROWS, ALLSUM_NO_ROWS, .reduces = false},
    [ALLSUM_REDUCE_SCATTER_NORM] = {"reduce_scatter_norm", ALLSUM_TOKENS, ALLSUM_OWNED,
                                    .reduces = true},
    [ALLSUM_ALL_GATHER_ROWS] = {"all_gather_rows", ALLSUM_OWNED, ALLSUM_TOKENS, .reduces = false},
};
