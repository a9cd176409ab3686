// Reports two made-up results, as allsum_bench does when its ranks have finished.
#include "bench/runner/results.h"

int main(void) {
  static bench_results results;
  bench_shape shape = {bench_find_op("all_reduce"), 2, 1, 512, ALLSUM_BFLOAT16};
  bench_add_row(&results, &(bench_row){shape, "allsum", 2, 0.5, "GPU"});
  bench_add_row(&results, &(bench_row){shape, "nccl", 6, 0.5, "GPU"});
  bench_report_results(&results);
  return 0;
}
