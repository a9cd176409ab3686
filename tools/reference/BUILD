load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "reference",
    srcs = [
        "collectives.c",
        "compression.c",
        "minifloat.c",
        "moe.c",
        "quant.c",
        "reference.c",
    ],
    hdrs = [
        "collectives.h",
        "compression.h",
        "minifloat.h",
        "moe.h",
        "quant.h",
        "reference.h",
    ],
    # The tests spend most of their time here. These let the element accessors inline and vectorise.
    copts = [
        "-O3",
        "-fno-semantic-interposition",
        "-fno-trapping-math",
    ],
    linkopts = ["-lm"],
    visibility = ["//visibility:public"],
    deps = ["//include:allsum_h"],
)
