load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tests/sim:image.bzl", "sim_image")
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
        "trial_layout.c",
        "trial_parts.h",
        "trial_spec.c",
    ],
    hdrs = ["trial.h"],
    deps = [
        "//tools/reference",
        "//tools/rig",
    ],
)

cc_library(
    name = "harness",
    srcs = [
        "collective.c",
        "harness.c",
        "textbook.c",
    ],
    hdrs = [
        "collective.h",
        "harness.h",
        "textbook.h",
    ],
    deps = [
        ":trial",
        "//tests/shim",
    ],
)

cc_library(
    name = "probes_h",
    hdrs = ["probes.h"],
)

cuda_image(
    name = "probe_image",
    testonly = True,
    src = "probes.cu",
    deps = [
        ":probes_h",
        "//csrc/kernels:primitives",
    ],
)

sim_image(
    name = "simulated_probe_image",
    src = "probes.cu",
    symbol = "probe_image",
    deps = [":probes_h"],
)

# The two back ends, with the tests' own kernels.
cc_library(
    name = "gpu",
    deps = [
        ":probe_image",
        "//tools/rig:gpu",
    ],
)

cc_library(
    name = "sim",
    deps = [
        ":simulated_probe_image",
        "//tests/sim",
    ],
)
