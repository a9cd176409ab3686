load("@rules_cc//cc:defs.bzl", "cc_library")

# What the main function of a command needs.
cc_library(
    name = "program",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    data = ["//tools:mps.sh"],
    local_defines = ['MPS_RUNFILE=\\"$(rlocationpath //tools:mps.sh)\\"'],
    visibility = ["//support:users"],
    deps = ["//support/launcher"],
)
