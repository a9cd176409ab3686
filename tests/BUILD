load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")
load("@rules_shell//shell:sh_test.bzl", "sh_test")

package(default_testonly = True)

# The tests that run on both back ends.
cc_library(
    name = "suite",
    srcs = [
        "arguments_test.c",
        "collectives_failure_test.c",
        "collectives_ordering_test.c",
        "collectives_test.c",
        "compression_test.c",
        "failure_test.c",
        "fusion_arguments_test.c",
        "fusion_failure_test.c",
        "fusions_test.c",
        "init_test.c",
        "lifetime_test.c",
        "matching_test.c",
        "matrix_test.c",
        "moe_test.c",
        "neighbours_test.c",
        "nodes_test.c",
        "numerics_test.c",
        "ordering_test.c",
        "quant_test.c",
        "quant_values_test.c",
        "released/allsum_0_1.h",
        "released/caller_test.c",
        "rendezvous_test.c",
        "sequences_test.c",
        "shapes_test.c",
        "sharded_test.c",
        "transport_test.c",
    ],
    deps = [
        "//tests/harness",
        "//tests/harness:probes_h",
        "//tests/soak:sequences",
    ],
    alwayslink = True,
)

cc_library(
    name = "variants",
    srcs = ["variants.c"],
    hdrs = ["variants.h"],
    deps = ["//tests/harness"],
)

cc_test(
    name = "sim_test",
    size = "large",
    srcs = [
        "footprint_test.c",
        "fusion_links_test.c",
        "kernel_choice_test.c",
        "machines_test.c",
    ],
    linkopts = ["-Wl,--wrap=allsum_version"],
    shard_count = 2,
    tags = [
        "sanitize",
        "tsan",
    ],
    deps = [
        ":suite",
        ":variants",
        "//tests/harness:sim",
    ],
)

cc_binary(
    name = "gpu_suite",
    srcs = [
        "cublas_test.c",
        "device_test.c",
        "nccl_test.c",
        "variants_test.c",
        "whole_sms_test.c",
    ],
    deps = [
        ":suite",
        ":variants",
        "//tests/harness:gpu",
        "//tools/rig:nccl",
    ],
)

sh_test(
    name = "gpu_test",
    srcs = ["//tools:mps.sh"],
    args = [
        "--if-available",
        "$(rootpath :gpu_suite)",
    ],
    data = [":gpu_suite"],
    tags = ["exclusive"],
)

cc_test(
    name = "host_test",
    size = "small",
    srcs = [
        "fusion_reference_test.c",
        "plan_test.c",
        "reference_test.c",
        "settings_test.c",
    ],
    tags = ["sanitize"],
    deps = [
        "//tests/harness",
        "//tests/sim",
    ],
)
