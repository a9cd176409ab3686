load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "reference",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    # The tests spend most of their time here. These let the element accessors inline and vectorise.
    copts = [
        "-O3",
        "-fno-semantic-interposition",
        "-fno-trapping-math",
    ],
    linkopts = ["-lm"],
    visibility = ["//support:users"],
    deps = [
        "//csrc/base:utilities",
        "//include:allsum_h",
    ],
)
