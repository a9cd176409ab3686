// The operators' `options` argument. allsum/_options.py gives its bits their names.
#ifndef ALLSUM_PYTHON_OPTIONS_H
#define ALLSUM_PYTHON_OPTIONS_H

#include "python/native/call.h"

void read_options(op_call *call, int index, allsum_args *args);

#endif  // ALLSUM_PYTHON_OPTIONS_H
