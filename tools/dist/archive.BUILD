# The same two targets as in allsum's source, already built.
load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "shared",
    srcs = ["lib/liballsum.so.0"],
    hdrs = ["include/allsum.h"],
    includes = ["include"],
)

cc_library(
    name = "static",
    srcs = ["lib/liballsum.a"],
    hdrs = ["include/allsum.h"],
    includes = ["include"],
    linkopts = [
        "-l:libnuma.so.1",
        "-ldl",
        "-pthread",
    ],
)
