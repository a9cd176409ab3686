load("@rules_cc//cc:defs.bzl", "cc_library")

# The collectives, and through them all host code. A program also links a driver and the kernels.
cc_library(
    name = "call",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    local_defines = ["_GNU_SOURCE"],
    visibility = [
        "//:__pkg__",
        "//sim:__subpackages__",
        "//support/launcher:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = ["//csrc/comm"],
)
