load("@rules_cc//cc:defs.bzl", "cc_library")

# From a call's shape to its launches, with no driver call.
cc_library(
    name = "plan",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    local_defines = ["_GNU_SOURCE"],
    visibility = [
        "//csrc/comm:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = ["//csrc/tuning"],
)
