// Integer arithmetic. Like MIN and MAX, these keep their operands' type and evaluate them twice.
#pragma once

#include <sys/param.h>

#define CEIL_DIV(value, divisor) (((value) + (divisor) - 1) / (divisor))
#define ROUND_UP(value, multiple) (CEIL_DIV(value, multiple) * (multiple))
