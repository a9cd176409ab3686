load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//tools/bazel:archive.bzl", "complete_archive")
load("//tools/bazel:cuda.bzl", "cuda_archs_flag")

package(default_visibility = ["//visibility:public"])

cuda_archs_flag(
    name = "cuda_archs",
    build_setting_default = "auto",
)

config_setting(
    name = "auto_archs",
    flag_values = {":cuda_archs": "auto"},
)

filegroup(
    name = "allsum",
    srcs = [
        "liballsum.a",
        "liballsum.so",
        "liballsum.so.0",
    ],
)

alias(
    name = "dist",
    actual = "//tools/dist",
)

# For `deps`: the public header with one library or the other.
cc_library(
    name = "shared",
    srcs = ["liballsum.so.0"],
    deps = ["//include:allsum_h"],
)

cc_library(
    name = "static",
    srcs = ["liballsum.a"],
    linkopts = [
        "-ldl",
        "-pthread",
    ],
    deps = [
        "//include:allsum_h",
        "@numa",
    ],
)

complete_archive(
    name = "archive",
    out = "liballsum.a",
    deps = [
        "//csrc/base:libcuda",
        "//csrc/call",
        "//csrc/kernels:images",
    ],
)

cc_binary(
    name = "liballsum.so.0",
    additional_linker_inputs = [
        "liballsum.a",
        "//tools/bazel:exports.map",
    ],
    linkopts = [
        "-Wl,--whole-archive,$(location liballsum.a),--no-whole-archive",
        "-Wl,--version-script=$(location //tools/bazel:exports.map)",
        "-Wl,-soname,liballsum.so.0",
        # CUDA calls back when a graph is destroyed, which may be after a dlclose.
        "-Wl,-z,defs,-z,nodelete",
        "-ldl",
        "-pthread",
    ],
    linkshared = True,
    deps = ["@numa"],
)

genrule(
    name = "linker_name",
    srcs = ["liballsum.so.0"],
    outs = ["liballsum.so"],
    cmd = "cp $< $@",
)
