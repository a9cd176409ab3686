load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "shim",
    testonly = True,
    srcs = ["shim.cc"],
    hdrs = ["test.h"],
    visibility = ["//visibility:public"],
    deps = ["@gtest"],
)
