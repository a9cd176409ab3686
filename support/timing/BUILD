load("@rules_cc//cc:defs.bzl", "cc_library")

# How the benchmark and allsum-tune measure.
cc_library(
    name = "timing",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    linkopts = ["-lm"],
    visibility = ["//support:users"],
    deps = ["//support/launcher"],
)
