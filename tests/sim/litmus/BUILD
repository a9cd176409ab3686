# Tests of the simulator itself.

load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")
load("//sim:image.bzl", "sim_image")

package(default_testonly = True)

cc_library(
    name = "kernels_h",
    hdrs = ["kernels.h"],
)

sim_image(
    name = "litmus_image",
    src = "kernels.cu",
    deps = [":kernels_h"],
)

cc_test(
    name = "litmus_test",
    size = "small",
    timeout = "moderate",  # AddressSanitizer makes each of its thousand runs slow
    srcs = glob(["*.c"]) + ["litmus.h"],
    tags = [
        "sanitize",
        "tsan",
    ],
    deps = [
        ":kernels_h",
        ":litmus_image",
        "//sim",
        "//sim:primitives",
        "//support/launcher",
        "//tests/gtest_adapter",
    ],
)
