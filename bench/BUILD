load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("@rules_shell//shell:sh_test.bzl", "sh_test")
load("//tools/bazel:cuda.bzl", "cuda_image")

# The plug-ins under peers/ need downloads, so peers/build.sh builds them, not Bazel.

cc_library(
    name = "ops",
    srcs = ["ops.c"],
    hdrs = ["ops.h"],
    deps = [
        "//csrc/base:utilities",
        "//include:allsum_h",
    ],
)

cc_library(
    name = "interfaces",
    hdrs = [
        "contender.h",
        "kernels.h",
    ],
    deps = [":ops"],
)

cuda_image(
    name = "local_image",
    src = "local.cu",
    hdrs = ["packets.cuh"],
    deps = [":interfaces"],
)

cuda_image(
    name = "tensors_image",
    src = "tensors.cu",
    hdrs = [
        "scales.cuh",
        "values.cuh",
    ],
    deps = [":interfaces"],
)

cuda_image(
    name = "unfused_image",
    src = "unfused.cu",
    hdrs = [
        "packets.cuh",
        "scales.cuh",
    ],
    deps = [":interfaces"],
)

cc_library(
    name = "reporting",
    srcs = [
        "compare.c",
        "options.c",
        "report.c",
        "results.c",
        "summary.c",
    ],
    hdrs = [
        "compare.h",
        "options.h",
        "report.h",
        "results.h",
        "summary.h",
    ],
    linkopts = ["-lm"],
    deps = [
        ":ops",
        "//support/program",
    ],
)

# allsum-tune times its graphs with this too.
cc_library(
    name = "world",
    srcs = [
        "timing.c",
        "world.c",
    ],
    hdrs = [
        "timing.h",
        "world.h",
    ],
    linkopts = ["-lm"],
    visibility = ["//tools/cli:__pkg__"],
    deps = [
        ":interfaces",
        "//support/launcher",
    ],
)

cc_library(
    name = "timing",
    srcs = [
        "allsum_contender.c",
        "local.c",
        "nccl_contender.c",
        "tensors.c",
    ],
    hdrs = [
        "allsum_contender.h",
        "local.h",
        "nccl_contender.h",
        "tensors.h",
    ],
    linkopts = ["-ldl"],
    deps = [
        ":interfaces",
        ":local_image",
        ":tensors_image",
        ":world",
        "//support/launcher",
        "//support/launcher:nccl",
        "//support/launcher:real_gpus",
        "//support/reference",
    ],
)

cc_binary(
    name = "allsum_bench",
    srcs = [
        "calls.c",
        "calls.h",
        "heat.c",
        "heat.h",
        "host_time.c",
        "host_time.h",
        "main.c",
        "measure.c",
        "measure.h",
        "roster.c",
        "roster.h",
        "unfused_contender.c",
        "unfused_contender.h",
    ],
    deps = [
        ":reporting",
        ":timing",
        ":unfused_image",
        "//support/launcher",
        "//support/reference",
    ],
)

cc_binary(
    name = "decode_loop",
    srcs = ["decode_loop.c"],
    deps = [
        ":reporting",
        ":timing",
        "//support/reference",
    ],
)

sh_test(
    name = "report_test",
    size = "small",
    srcs = ["report_test.sh"],
    args = ["$(rootpath :allsum_bench)"],
    data = [":allsum_bench"],
)
