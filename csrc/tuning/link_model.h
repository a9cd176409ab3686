// Predicts a call's time across separate GPUs:
//
//   launches x (start + hops x latency + peers served x their cost) + bytes / bandwidth
#pragma once

#include "csrc/tuning/rules.h"

// Infinite for a push that overflows its buffers, since the planner would pull instead.
double allsum_predict_us(allsum_method method, int ranks, double bytes, bool zero_copy,
                         allsum_regions regions);
