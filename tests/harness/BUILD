load("@rules_cc//cc:defs.bzl", "cc_library")
load("//sim:image.bzl", "sim_image")
load("//tools/bazel:cuda.bzl", "cuda_image")

package(
    default_testonly = True,
    default_visibility = ["//tests:__subpackages__"],
)

cc_library(
    name = "trial",
    srcs = [
        "trial.c",
        "trial_check.c",
        "trial_data.c",
        "trial_internal.h",
        "trial_layout.c",
        "trial_spec.c",
    ],
    hdrs = ["trial.h"],
    deps = [
        "//support/launcher",
        "//support/reference",
    ],
)

cc_library(
    name = "harness",
    srcs = [
        "collective.c",
        "harness.c",
        "textbook.c",
        "variants.c",
    ],
    hdrs = [
        "collective.h",
        "harness.h",
        "textbook.h",
        "variants.h",
    ],
    deps = [
        ":trial",
        "//tests/gtest_adapter",
    ],
)

cc_library(
    name = "kernels_h",
    hdrs = ["kernels.h"],
)

cuda_image(
    name = "test_image",
    testonly = True,
    src = "kernels.cu",
    deps = [
        ":kernels_h",
        "//csrc/kernels:primitives",
    ],
)

sim_image(
    name = "simulated_test_image",
    src = "kernels.cu",
    symbol = "test_image",
    deps = [":kernels_h"],
)

# The two back ends, with the tests' own kernels.
cc_library(
    name = "gpu",
    deps = [
        ":test_image",
        "//support/launcher:real_gpus",
    ],
)

cc_library(
    name = "sim",
    deps = [
        ":simulated_test_image",
        "//sim",
    ],
)
