load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//tools/bazel:cuda.bzl", "cuda_image")

# runner/ times contenders/, which launch kernels/. All three build on contender.h, and so do the
# plugins in peers/. Those need downloads, so peers/build.sh builds them, not Bazel.
package(default_visibility = ["//tests/bench:__pkg__"])

cc_library(
    name = "interface",
    srcs = ["ops.c"],
    hdrs = [
        "contender.h",
        "ops.h",
    ],
    deps = [
        "//csrc/base:utilities",
        "//include:allsum_h",
    ],
)

[cuda_image(
    name = name + "_image",
    src = "kernels/%s.cu" % name,
    hdrs = glob(["kernels/*.cuh"]) + ["kernels/args.h"],
    deps = [":interface"],
) for name in [
    "local",
    "tensors",
    "unfused",
]]

cc_library(
    name = "kernels",
    srcs = ["kernels/tensors.c"],
    hdrs = glob(["kernels/*.h"]),
    deps = [
        ":interface",
        ":local_image",
        ":tensors_image",
        ":unfused_image",
        "//support/launcher",
    ],
)

cc_library(
    name = "contenders",
    srcs = glob(["contenders/*.c"]),
    hdrs = glob(["contenders/*.h"]),
    deps = [
        ":kernels",
        "//support/launcher:nccl",
        "//support/launcher:real_gpus",
        "//support/program",
        "//support/reference",
        "//support/timing",
    ],
)

cc_library(
    name = "runner",
    srcs = glob(["runner/*.c"]),
    hdrs = glob(["runner/*.h"]),
    data = ["report.py"],
    local_defines = ['REPORT_RUNFILE=\\"$(rlocationpath report.py)\\"'],
    deps = [":contenders"],
)

cc_binary(
    name = "allsum_bench",
    srcs = ["main.c"],
    deps = [":runner"],
)

cc_binary(
    name = "decode_loop",
    srcs = ["decode_loop.c"],
    deps = [":contenders"],
)
