#include "bench/runner/options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/program/options.h"

enum { MAX_ELEMENTS = 1 << 28 };  // peers index with 32 bits

const char *const bench_impl_names[] = {
    "allsum",     "allsum_zero_copy", "allsum_unfused",   "floor", "nccl", "nccl_symmetric", "vllm",
    "flashinfer", "sglang",           "sglang_zero_copy", NULL};
const char *const bench_dtype_names[] = {"fp16", "bf16", "fp32", NULL};

static const char usage[] =
    "Usage: allsum_bench [OPTION...]\n"
    "Times allsum beside its peers. A LIST is separated by commas.\n"
    "\n"
    "  --ranks LIST     default 2,4,8\n"
    "  --tokens LIST    default 1,4,16,64,128,256,512,2048,8192\n"
    "  --hidden LIST    default 2880,4096,7168,8192\n"
    "  --dtype LIST     fp16, bf16, fp32; default bf16\n"
    "  --op LIST        default all_reduce,rmsnorm; also all_reduce_fp8_wire, and\n"
    "                   fusions: rmsnorm, rmsnorm_fp8, rmsnorm_fp8_token, rmsnorm_fp8_group,\n"
    "                     rmsnorm_fp8_ue8m0, rmsnorm_nvfp4, moe_finalize, moe_dense,\n"
    "                     rmsnorm_sharded, rmsnorm_sharded_fp8\n"
    "                   collectives: all_gather, reduce_scatter, broadcast, reduce, all_to_all,\n"
    "                     gather, scatter, barrier\n"
    "  --impl LIST      allsum, allsum_zero_copy, allsum_unfused, floor, nccl, nccl_symmetric,\n"
    "                   vllm, flashinfer, sglang, sglang_zero_copy; default all\n"
    "  --csv FILE       write each result as it comes\n"
    "  --peers DIR      the plugins of bench/peers/build.sh; default: where it puts them\n"
    "  --max-blocks N   limit every contender to N SMs a rank\n"
    "  --forced         also time allsum under each algorithm and transfer\n"
    "  --library LIST   also time these builds of liballsum.so\n"
    "  --no-pdl         try no setting with programmatic dependent launch\n"
    "  --misalign       offset allsum's input by one element\n"
    "  --cold           empty the L2 cache before each call\n"
    "  --host-memory    exchange through host memory, as GPUs with no peer access do\n"
    "  --host-time      also time an eager call on the host, against a bare launch\n"
    "  --report LIST    time nothing; print the tables and the summary of these CSV files\n"
    "  -v, --verbose    print every setting's time, and allsum's plan\n";

static bench_words split(const char *option, char *list) {
  bench_words words = {0};
  while (list) {
    const char *word = strsep(&list, ",");
    if (!*word) options_refuse("%s has an empty item", option);
    if (words.count == BENCH_MAX_LIST)
      options_refuse("%s takes at most %d items", option, BENCH_MAX_LIST);
    words.at[words.count++] = word;
  }
  return words;
}

static void add_once(bench_numbers *numbers, int number) {
  for (int i = 0; i < numbers->count; i++) {
    if (numbers->at[i] == number) return;
  }
  numbers->at[numbers->count++] = number;
}

static bench_numbers parse_numbers(const char *option, char *list, int max) {
  bench_words words = split(option, list);
  bench_numbers numbers = {0};
  for (int i = 0; i < words.count; i++) {
    add_once(&numbers, options_parse_count(option, allsum_text_of(words.at[i]), max));
  }
  return numbers;
}

static bench_numbers parse_names(const char *option, char *list, const char *const *names) {
  bench_words words = split(option, list);
  bench_numbers numbers = {0};
  for (int i = 0; i < words.count; i++) {
    int number = 0;
    while (names[number] && strcmp(names[number], words.at[i]) != 0) number++;
    if (!names[number]) {
      (void)fprintf(stderr, "%s takes ", option);
      for (const char *const *name = names; *name; name++) (void)fprintf(stderr, "%s, ", *name);
      options_refuse("not '%s'", words.at[i]);
    }
    add_once(&numbers, number);
  }
  return numbers;
}

static bool is_selected_by(const bench_op *op, const char *name) {
  if (strcmp(name, "fusions") == 0) return op->norm;
  if (strcmp(name, "collectives") == 0) return op->collective != BENCH_ALL_REDUCE;
  return strcmp(name, op->name) == 0;
}

static bench_numbers parse_ops(char *list) {
  bench_words words = split("--op", list);
  bench_numbers numbers = {0};
  for (int i = 0; i < words.count; i++) {
    bool known = false;
    for (int op = 0; op < BENCH_OPS; op++) {
      if (!is_selected_by(&bench_ops[op], words.at[i])) continue;
      add_once(&numbers, op);
      known = true;
    }
    if (known) continue;
    (void)fputs("--op takes ", stderr);
    for (int op = 0; op < BENCH_OPS; op++) (void)fprintf(stderr, "%s, ", bench_ops[op].name);
    options_refuse("fusions, collectives, not '%s'", words.at[i]);
  }
  return numbers;
}

static const char *join(const char *folder, const char *name) {
  char *path = NULL;
  if (asprintf(&path, "%s/%s", folder, name) < 0) abort();
  return path;
}

// With "./" before it, dlopen does not search for the file, and no command takes it for an option.
static const char *readable(const char *option, const char *path) {
  if (access(path, R_OK) != 0) options_refuse("%s cannot read %s", option, path);
  return path[0] == '/' ? path : join(".", path);
}

static bench_words parse_files(const char *option, char *list) {
  bench_words files = split(option, list);
  for (int i = 0; i < files.count; i++) files.at[i] = readable(option, files.at[i]);
  return files;
}

static const char *default_peers(void) {
  const char *cache = getenv("ALLSUM_CACHE");
  if (cache) return join(cache, "peers");
  cache = getenv("XDG_CACHE_HOME");
  if (cache) return join(cache, "allsum/peers");
  const char *home = getenv("HOME");
  return join(home ? home : "", ".cache/allsum/peers");
}

static void check_hidden(const bench_options *options, int hidden) {
  for (int i = 0; i < options->ops.count; i++) {
    const bench_op *op = &bench_ops[options->ops.at[i]];
    if (!op->norm || hidden <= ALLSUM_MAX_NORM_HIDDEN) continue;
    options_refuse("--op %s takes --hidden up to %d, not %d", op->name, ALLSUM_MAX_NORM_HIDDEN,
                   hidden);
  }
}

static void check_shapes(const bench_options *options) {
  for (int h = 0; h < options->hidden.count; h++) {
    int hidden = options->hidden.at[h];
    check_hidden(options, hidden);
    for (int t = 0; t < options->tokens.count; t++) {
      if (options->tokens.at[t] <= MAX_ELEMENTS / hidden) continue;
      options_refuse("%d tokens of %d are more than %d elements", options->tokens.at[t], hidden,
                     MAX_ELEMENTS);
    }
  }
}

static void parse_option(bench_options *options, int option) {
  if (option == 'r') options->ranks = parse_numbers("--ranks", optarg, ALLSUM_MAX_RANKS);
  if (option == 't') options->tokens = parse_numbers("--tokens", optarg, MAX_ELEMENTS);
  if (option == 'H') options->hidden = parse_numbers("--hidden", optarg, MAX_ELEMENTS);
  if (option == 'd') options->dtypes = parse_names("--dtype", optarg, bench_dtype_names);
  if (option == 'o') options->ops = parse_ops(optarg);
  if (option == 'i') options->impls = parse_names("--impl", optarg, bench_impl_names);
  if (option == 'l') options->libraries = parse_files("--library", optarg);
  if (option == 'R') options->reports = parse_files("--report", optarg);
  if (option == 'c') options->csv = optarg;
  if (option == 'p') options->peers = readable("--peers", optarg);
  if (option == 'b')
    options->max_blocks = options_parse_count("--max-blocks", allsum_text_of(optarg), 1024);
  options->forced |= option == 'F';
  options->no_pdl |= option == 'P';
  options->misalign |= option == 'M';
  options->cold |= option == 'C';
  options->host_memory |= option == 'm';
  options->host_time |= option == 'T';
  options->verbose |= option == 'v';
}

bench_options bench_parse_options(int argc, char **argv) {
  static const struct option known[] = {
      {"ranks", required_argument, NULL, 'r'},
      {"tokens", required_argument, NULL, 't'},
      {"hidden", required_argument, NULL, 'H'},
      {"dtype", required_argument, NULL, 'd'},
      {"op", required_argument, NULL, 'o'},
      {"impl", required_argument, NULL, 'i'},
      {"library", required_argument, NULL, 'l'},
      {"report", required_argument, NULL, 'R'},
      {"csv", required_argument, NULL, 'c'},
      {"peers", required_argument, NULL, 'p'},
      {"max-blocks", required_argument, NULL, 'b'},
      {"forced", no_argument, NULL, 'F'},
      {"no-pdl", no_argument, NULL, 'P'},
      {"misalign", no_argument, NULL, 'M'},
      {"cold", no_argument, NULL, 'C'},
      {"host-memory", no_argument, NULL, 'm'},
      {"host-time", no_argument, NULL, 'T'},
      {"verbose", no_argument, NULL, 'v'},
      {"help", no_argument, NULL, 'h'},
      {0},
  };
  bench_options options = {.ranks = {3, {2, 4, 8}},
                           .tokens = {9, {1, 4, 16, 64, 128, 256, 512, 2048, 8192}},
                           .hidden = {4, {2880, 4096, 7168, 8192}},
                           .dtypes = {1, {ALLSUM_BFLOAT16 - 1}},
                           .ops = {2, {0, 1}},
                           .peers = default_peers()};
  for (int impl = 0; impl < BENCH_IMPLS; impl++) add_once(&options.impls, impl);
  program_enter_user_folder();
  for (int option = 0; (option = options_next(argc, argv, known, usage));) {
    parse_option(&options, option);
  }
  check_shapes(&options);
  return options;
}
