load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//tools/bazel:archive.bzl", "complete_archive")

complete_archive(
    name = "host_code",
    out = "libhost_code.a",
    deps = ["//csrc/call"],
)

# Takes the place of liballsum.so.0 in processes that the launcher did not start, such as Python's.
cc_binary(
    name = "liballsum_sim.so",
    testonly = True,
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    additional_linker_inputs = [
        "libhost_code.a",
        "//tools/bazel:exports.map",
    ],
    linkopts = [
        "-Wl,--whole-archive,$(location libhost_code.a),--no-whole-archive",
        "-Wl,--version-script=$(location //tools/bazel:exports.map)",
        "-Wl,-soname,liballsum.so.0",
        "-Wl,--wrap=allsum_driver_symbol",
        "-Wl,-z,defs",
    ],
    linkshared = True,
    deps = [
        "//sim:core",
        "@numa",
    ],
)
