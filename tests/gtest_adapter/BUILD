load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "gtest_adapter",
    testonly = True,
    srcs = ["adapter.cc"],
    hdrs = ["test.h"],
    visibility = ["//visibility:public"],
    deps = ["@gtest"],
)
