// The textbook formula in float64, with a bound on how far the contract's roundings can take a
// result.
#pragma once

#include "tests/harness/trial.h"

// The most that rounding `value` to the dtype can change it.
double textbook_rounding(allsum_dtype dtype, double value);

// Whether a row of the fetched trial is within the bound. Says on stderr where it is not.
bool textbook_allows(const trial *t, size_t row);
