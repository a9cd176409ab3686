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

[cuda_image(
    name = name,
    src = source,
    deps = [
        ":headers",
        ":primitives",
    ],
) for name, source in KERNEL_SOURCES.items()]

cc_library(
    name = "images",
    deps = KERNEL_SOURCES.keys(),
)
