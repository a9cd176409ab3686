// Stale loads: the other half of release and acquire. What a release commits reaches another
// process's weak loads only after an acquire, or once the releasing kernel is complete.
#pragma once

#include "sim/gpu/store_buffer.h"

void sim_stale_loads_begin(void);

// Call just before a release commits a store there.
void sim_keep_old_value(const sim_span *span);

// Call when a kernel of this process is complete.
void sim_forget_old_values(void);

// The sim_agent.acquired of a thread that has just acquired.
uint64_t sim_latest_release(void);

// False if the agent must see the current value.
bool sim_read_stale(const sim_agent *agent, const sim_span *span, void *value);
