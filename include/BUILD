load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

exports_files(["allsum.h"])

cc_library(
    name = "allsum_h",
    hdrs = ["allsum.h"],
    strip_include_prefix = "/include",
)
