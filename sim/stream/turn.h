#ifndef ALLSUM_SIM_STREAM_TURN_H
#define ALLSUM_SIM_STREAM_TURN_H

#include <stdbool.h>

// Does some of this process's GPU work. Returns whether the next turn has work already.
bool sim_take_turn(void);

#endif  // ALLSUM_SIM_STREAM_TURN_H
