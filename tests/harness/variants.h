// Calls that between them reach every kernel which a communicator of some size can use.
#pragma once

#include "support/launcher/ranks.h"

// Told after each call, which has finished on this rank, which kernel it should have launched. Told
// NULL once, before the first.
typedef void (*variant_observer)(job_rank *self, const char *kernel);

// Collective. Checks each call's result. `observe` may be NULL.
void call_every_variant(job_rank *self, variant_observer observe);
