load("@rules_cc//cc:defs.bzl", "cc_library")

# The communicator, from init to destroy.
cc_library(
    name = "comm",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    local_defines = ["_GNU_SOURCE"],
    visibility = [
        "//csrc/call:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = ["//csrc/plan"],
)
