load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:cuda.bzl", "cuda_image")

package(default_visibility = ["//visibility:public"])

SOURCES = glob(["*.cu"])

exports_files(SOURCES + glob(["*.cuh"]))

# What host code shares with the kernels.
cc_library(
    name = "layout",
    hdrs = [
        "layout.h",
        "variants.h",
    ],
    deps = ["//include:allsum_h"],
)

# All device headers but the seam.
cc_library(
    name = "headers",
    textual_hdrs = glob(
        ["*.cuh"],
        exclude = ["primitives.cuh"],
    ),
    deps = [":layout"],
)

cc_library(
    name = "primitives",
    textual_hdrs = ["primitives.cuh"],
)

[cuda_image(
    name = "allsum_image_" + source.removesuffix(".cu"),
    src = source,
    deps = [
        ":headers",
        ":primitives",
    ],
) for source in SOURCES]

cc_library(
    name = "images",
    deps = [":allsum_image_" + source.removesuffix(".cu") for source in SOURCES],
)
