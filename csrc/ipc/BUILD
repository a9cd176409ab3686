load("@rules_cc//cc:defs.bzl", "cc_library")

# Memory that the ranks share, and how they find each other.
cc_library(
    name = "ipc",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    local_defines = ["_GNU_SOURCE"],
    visibility = [
        "//csrc/tuning:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//csrc/base",
        "//csrc/kernels:layout",
        "@numa",
    ],
)
