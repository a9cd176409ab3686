load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "reference",
    srcs = ["reference.c"],
    hdrs = ["reference.h"],
    linkopts = ["-lm"],
    visibility = ["//visibility:public"],
    deps = ["//include:allsum_h"],
)
