// The ways in which a round's communicators come to be destroyed.
#ifndef ALLSUM_TESTS_SOAK_ENDINGS_H
#define ALLSUM_TESTS_SOAK_ENDINGS_H

#include "tests/soak/round.h"

// Collective. Draws one, and checks all the round's results.
void end_round(soak_state *s, soak_round *r);

#endif  // ALLSUM_TESTS_SOAK_ENDINGS_H
