#include "bench/runner/contender_list.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "bench/contenders/nccl_contender.h"
#include "bench/contenders/unfused_contender.h"
#include "bench/contenders/world.h"

bool bench_is_allsum(const bench_contender_spec *spec) {
  return spec->impl <= BENCH_ALLSUM_ZERO_COPY;
}

bool bench_supports(bench_impl impl, const bench_op *op) {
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

static bool supports_any_op(bench_impl impl, const bench_options *options) {
  bool has_host_path = impl == BENCH_ALLSUM || impl == BENCH_ALLSUM_UNFUSED || impl == BENCH_NCCL;
  if (options->host_memory && !has_host_path) return false;
  for (int i = 0; i < options->ops.count; i++) {
    if (bench_supports(impl, &bench_ops[options->ops.at[i]])) return true;
  }
  return false;
}

static bool is_plugin(bench_impl impl) { return impl >= BENCH_VLLM; }

static void find_plugin(char path[PATH_MAX], bench_impl impl, const bench_options *options) {
  const char *file = bench_impl_names[impl == BENCH_SGLANG_ZERO_COPY ? BENCH_SGLANG : impl];
  (void)snprintf(path, PATH_MAX, "%s/%s.so", options->peers, file);
}

static bench_contender_spec *add(bench_contender_list *list, bench_impl impl, const char *suffix) {
  bench_contender_spec *spec = &list->at[list->count++];
  *spec = (bench_contender_spec){.impl = impl, .allsum.zero_copy = impl == BENCH_ALLSUM_ZERO_COPY};
  (void)snprintf(spec->name, sizeof spec->name, "%s%s", bench_impl_names[impl], suffix);
  return spec;
}

static void add_forced(bench_contender_list *list, bench_impl impl) {
  for (allsum_algorithm algorithm = ALLSUM_ONE_SHOT; algorithm <= ALLSUM_TWO_SHOT; algorithm++) {
    for (allsum_transfer transfer = ALLSUM_PUSH; transfer <= ALLSUM_COPY_ENGINE; transfer++) {
      if (impl == BENCH_ALLSUM_ZERO_COPY && transfer != ALLSUM_PULL) continue;  // only pull uses it
      char suffix[32];
      (void)snprintf(suffix, sizeof suffix, "_%s_%s", bench_algorithm_name(algorithm),
                     bench_transfer_name(transfer));
      bench_contender_spec *spec = add(list, impl, suffix);
      spec->allsum.algorithm = algorithm;
      spec->allsum.transfer = transfer;
    }
  }
}

static void add_libraries(bench_contender_list *list, bench_impl impl,
                          const bench_words *libraries) {
  for (int i = 0; i < libraries->count; i++) {
    char suffix[40];
    (void)snprintf(suffix, sizeof suffix, "@%s", basename(libraries->at[i]));
    bool needs_number = strpbrk(suffix, "\r\n");  // that would end the CSV's row
    for (int earlier = 0; earlier < i; earlier++) {
      needs_number |= strcmp(basename(libraries->at[earlier]), basename(libraries->at[i])) == 0;
    }
    if (needs_number) (void)snprintf(suffix, sizeof suffix, "@%d", i + 1);
    add(list, impl, suffix)->allsum.library = libraries->at[i];
  }
}

void bench_list_contenders(bench_contender_list *list, const bench_options *options) {
  for (int i = 0; i < options->impls.count; i++) {
    bench_impl impl = (bench_impl)options->impls.at[i];
    if (!supports_any_op(impl, options)) continue;
    char path[PATH_MAX];
    find_plugin(path, impl, options);
    if (is_plugin(impl) && access(path, R_OK) != 0) {
      printf("Leaving out %s: there is no %s. bench/peers/build.sh builds it.\n",
             bench_impl_names[impl], path);
    } else if (bench_is_allsum(add(list, impl, ""))) {
      add_libraries(list, impl, &options->libraries);
      if (options->forced) add_forced(list, impl);
    }
  }
}

const bench_contender *bench_contender_of(const bench_contender_spec *spec,
                                          const bench_options *options) {
  if (bench_is_allsum(spec)) return bench_allsum(&spec->allsum);
  if (spec->impl == BENCH_ALLSUM_UNFUSED) return &bench_allsum_unfused;
  if (spec->impl == BENCH_FLOOR) return NULL;
  if (spec->impl == BENCH_NCCL) return &bench_nccl;
  if (spec->impl == BENCH_NCCL_SYMMETRIC) return &bench_nccl_symmetric;

  char path[PATH_MAX];
  char symbol[BENCH_NAME_BYTES];
  find_plugin(path, spec->impl, options);
  (void)snprintf(symbol, sizeof symbol, "bench_%s", bench_impl_names[spec->impl]);
  void *plugin = dlopen(path, RTLD_NOW);
  const bench_contender *contender = plugin ? dlsym(plugin, symbol) : NULL;
  if (!contender) job_fail_with("%s", dlerror());
  if (contender->call_size != sizeof(bench_call)) {
    job_fail_with("%s is of another version. bench/peers/build.sh builds it afresh.", path);
  }
  return contender;
}
