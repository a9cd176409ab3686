#include "bench/runner/host_time.h"

#include "bench/contenders/local.h"

// A batch is far too short to fill the launch queue, which would make the host wait for the device.
enum { BATCHES = 101, BATCH_CALLS = 64 };

static double start_batch(const bench_world *world) {
  CU_CHECK(StreamSynchronize, world->stream);
  job_barrier(world->job);
  return job_seconds();
}

static double end_batch(const bench_world *world, double start) {
  return job_max(world->job, 1e6 * (job_seconds() - start) / BATCH_CALLS);
}

bench_host_time bench_measure_host(const bench_world *world, const bench_contender *contender,
                                   const bench_call *call) {
  CUfunction empty = bench_empty_kernel();
  int unused = 0;
  double calls_us[BATCHES];
  double launches_us[BATCHES];
  for (int batch = 0; batch < BATCHES; batch++) {
    double start = start_batch(world);
    for (int i = 0; i < BATCH_CALLS; i++) contender->run(call, 0, BENCH_PDL_OFF);
    calls_us[batch] = end_batch(world, start);

    start = start_batch(world);
    for (int i = 0; i < BATCH_CALLS; i++) gpu_launch(empty, 1, 32, &unused, false, world->stream);
    launches_us[batch] = end_batch(world, start);
  }
  return (bench_host_time){timing_median(calls_us, BATCHES), timing_median(launches_us, BATCHES)};
}
