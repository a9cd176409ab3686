#include "bench/roster.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "bench/nccl_contender.h"
#include "bench/unfused_contender.h"
#include "bench/world.h"

bool bench_is_allsum(const bench_entrant *entrant) {
  return entrant->impl <= BENCH_ALLSUM_ZERO_COPY;
}

bool bench_takes_part(bench_impl impl, const bench_op *op) {
  switch (impl) {
    case BENCH_ALLSUM:
      return true;
    case BENCH_ALLSUM_UNFUSED:
      return bench_can_unfuse(op);
    case BENCH_FLASHINFER:
      return bench_is_basic(op) || bench_can_unfuse(op);
    case BENCH_NCCL:
      return bench_is_basic(op) || op->collective != BENCH_ALL_REDUCE;
    default:
      return bench_is_basic(op);
  }
}

static bool has_work(bench_impl impl, const bench_options *options) {
  bool has_host_path = impl == BENCH_ALLSUM || impl == BENCH_ALLSUM_UNFUSED || impl == BENCH_NCCL;
  if (options->host_memory && !has_host_path) return false;
  for (int i = 0; i < options->ops.count; i++) {
    if (bench_takes_part(impl, &bench_ops[options->ops.at[i]])) return true;
  }
  return false;
}

static bool is_plug_in(bench_impl impl) { return impl >= BENCH_VLLM; }

static void find_plug_in(char path[PATH_MAX], bench_impl impl, const bench_options *options) {
  const char *file = bench_impl_names[impl == BENCH_SGLANG_ZERO_COPY ? BENCH_SGLANG : impl];
  (void)snprintf(path, PATH_MAX, "%s/%s.so", options->peers, file);
}

static bench_entrant *add(bench_roster *roster, bench_impl impl, const char *suffix) {
  bench_entrant *entrant = &roster->at[roster->count++];
  *entrant = (bench_entrant){.impl = impl, .allsum.zero_copy = impl == BENCH_ALLSUM_ZERO_COPY};
  (void)snprintf(entrant->name, sizeof entrant->name, "%s%s", bench_impl_names[impl], suffix);
  return entrant;
}

static void add_forced(bench_roster *roster, bench_impl impl) {
  for (allsum_algorithm algorithm = ALLSUM_ONE_SHOT; algorithm <= ALLSUM_TWO_SHOT; algorithm++) {
    for (allsum_transfer transfer = ALLSUM_PUSH; transfer <= ALLSUM_COPY_ENGINE; transfer++) {
      if (impl == BENCH_ALLSUM_ZERO_COPY && transfer != ALLSUM_PULL) continue;  // only pull uses it
      char suffix[32];
      (void)snprintf(suffix, sizeof suffix, "_%s_%s", bench_algorithm_name(algorithm),
                     bench_transfer_name(transfer));
      bench_entrant *entrant = add(roster, impl, suffix);
      entrant->allsum.algorithm = algorithm;
      entrant->allsum.transfer = transfer;
    }
  }
}

static void add_libraries(bench_roster *roster, bench_impl impl, const bench_words *libraries) {
  for (int i = 0; i < libraries->count; i++) {
    char suffix[40];
    (void)snprintf(suffix, sizeof suffix, "@%s", basename(libraries->at[i]));
    for (int earlier = 0; earlier < i; earlier++) {
      if (strcmp(basename(libraries->at[earlier]), basename(libraries->at[i])) != 0) continue;
      (void)snprintf(suffix, sizeof suffix, "@%d", i + 1);
    }
    add(roster, impl, suffix)->allsum.library = libraries->at[i];
  }
}

void bench_fill_roster(bench_roster *roster, const bench_options *options) {
  for (int i = 0; i < options->impls.count; i++) {
    bench_impl impl = (bench_impl)options->impls.at[i];
    if (!has_work(impl, options)) continue;
    char path[PATH_MAX];
    find_plug_in(path, impl, options);
    if (is_plug_in(impl) && access(path, R_OK) != 0) {
      printf("Leaving out %s: there is no %s. bench/peers/build.sh builds it.\n",
             bench_impl_names[impl], path);
    } else if (bench_is_allsum(add(roster, impl, ""))) {
      add_libraries(roster, impl, &options->libraries);
      if (options->forced) add_forced(roster, impl);
    }
  }
}

const bench_contender *bench_contender_of(const bench_entrant *entrant,
                                          const bench_options *options) {
  if (bench_is_allsum(entrant)) return bench_allsum(&entrant->allsum);
  if (entrant->impl == BENCH_ALLSUM_UNFUSED) return &bench_allsum_unfused;
  if (entrant->impl == BENCH_FLOOR) return NULL;
  if (entrant->impl == BENCH_NCCL) return &bench_nccl;
  if (entrant->impl == BENCH_NCCL_SYMMETRIC) return &bench_nccl_symmetric;

  char path[PATH_MAX];
  char symbol[BENCH_NAME_BYTES];
  find_plug_in(path, entrant->impl, options);
  (void)snprintf(symbol, sizeof symbol, "bench_%s", bench_impl_names[entrant->impl]);
  void *plug_in = dlopen(path, RTLD_NOW);
  const bench_contender *contender = plug_in ? dlsym(plug_in, symbol) : NULL;
  if (!contender) bench_fail("%s", dlerror());
  if (contender->call_size != sizeof(bench_call)) {
    bench_fail("%s is of another version. bench/peers/build.sh builds it afresh.", path);
  }
  return contender;
}
