// Where a scale lies, as allsum_layout defines it with default strides.
#pragma once

#include "allsum.h"
#include "csrc/base/arithmetic.h"

struct ScaleGrid {
  allsum_layout layout;  // column-major only for bytes
  uint32_t rows;
  uint32_t groups;

  __device__ uint32_t at(uint32_t row, uint32_t group) const {
    if (layout == ALLSUM_ROW_MAJOR) return row * groups + group;
    if (layout == ALLSUM_COLUMN_MAJOR) return (group / 4 * ROUND_UP(rows, 4) + row) * 4 + group % 4;
    const uint32_t tile = row / 128 * 128 * ROUND_UP(groups, 4) + group / 4 * 512;
    return tile + row % 32 * 16 + row % 128 / 32 * 4 + group % 4;
  }
};
