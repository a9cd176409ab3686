load("@rules_cc//cc:defs.bzl", "cc_library")

# Which algorithm and transfer serve which size.
cc_library(
    name = "tuning",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    local_defines = ["_GNU_SOURCE"],
    visibility = [
        "//csrc/plan:__pkg__",
        "//tests:__subpackages__",
        "//tools/cli:__pkg__",
    ],
    deps = ["//csrc/ipc"],
)
