load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

package(default_testonly = True)

PARSERS = [
    "profile",
    "rendezvous",
]

[cc_library(
    name = parser,
    srcs = [parser + ".c"],
    hdrs = ["target.h"],
    deps = [
        "//csrc/base:libcuda",
        "//csrc/call",
    ],
    alwayslink = True,
) for parser in PARSERS]

[filegroup(
    name = parser + "_seeds",
    srcs = glob(["seeds/%s/*" % parser]),
) for parser in PARSERS]

[cc_test(
    name = parser + "_test",
    size = "small",
    srcs = ["mutate.c"],
    args = ["$(rootpaths :%s_seeds)" % parser],
    data = [":%s_seeds" % parser],
    tags = ["sanitize"],
    deps = [":" + parser],
) for parser in PARSERS]

# libfuzzer.sh builds these with clang.
[cc_binary(
    name = parser + "_libfuzzer",
    linkopts = ["-fsanitize=fuzzer"],
    tags = ["manual"],
    deps = [":" + parser],
) for parser in PARSERS]
