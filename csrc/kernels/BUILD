load("@local_gpus//:archs.bzl", "LOCAL_ARCHS")
load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:cuda.bzl", "cuda_image")
load(":sources.bzl", "KERNEL_SOURCES")

package(default_visibility = ["//visibility:public"])

exports_files(glob(["*/*.cu"]))

# What host code shares with the kernels.
cc_library(
    name = "layout",
    hdrs = [
        "kernel_table.h",
        "layout.h",
    ],
    deps = ["//include:allsum_h"],
)

# All device headers but the one that the simulator replaces.
cc_library(
    name = "headers",
    textual_hdrs = glob(
        ["*/*.cuh"],
        exclude = ["core/primitives.cuh"],
    ),
    deps = [":layout"],
)

cc_library(
    name = "primitives",
    textual_hdrs = ["core/primitives.cuh"],
)

# :images is for --//:cuda_archs, and :local_images for this machine's GPUs.
ARCHS_BY_PREFIX = {
    "": [],
    "local_": LOCAL_ARCHS,
} if LOCAL_ARCHS else {"": []}

[cuda_image(
    name = prefix + name,
    src = source,
    archs = archs,
    symbol = name,
    deps = [
        ":headers",
        ":primitives",
    ],
) for prefix, archs in ARCHS_BY_PREFIX.items() for name, source in KERNEL_SOURCES.items()]

[cc_library(
    name = prefix + "images",
    deps = [prefix + name for name in KERNEL_SOURCES],
) for prefix in ARCHS_BY_PREFIX]
