load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")
load("@rules_shell//shell:sh_test.bzl", "sh_test")

cc_library(
    name = "common",
    srcs = [
        "machine.c",
        "workload.c",
    ],
    hdrs = [
        "machine.h",
        "sizes.h",
        "workload.h",
    ],
    deps = [
        "//csrc/tuning",
        "//support/launcher",
        "//support/program",
        "//support/reference",
    ],
)

cc_library(
    name = "ladder",
    srcs = ["ladder.c"],
    hdrs = ["ladder.h"],
    deps = [":common"],
)

cc_library(
    name = "info",
    srcs = ["info.c"],
    deps = [":common"],
    alwayslink = True,
)

cc_library(
    name = "tune",
    srcs = [
        "measure.c",
        "measure.h",
        "save.c",
        "save.h",
        "tune.c",
    ],
    deps = [
        ":common",
        ":ladder",
        "//bench:world",
    ],
    alwayslink = True,
)

TOOLS = [
    "info",
    "tune",
]

[cc_binary(
    name = "allsum-" + tool,
    visibility = ["//visibility:public"],
    deps = [
        ":" + tool,
        "//support/launcher:real_gpus",
    ],
) for tool in TOOLS]

[cc_binary(
    name = tool + "_sim",
    testonly = True,
    srcs = ["test_machine.c"],
    deps = [
        ":" + tool,
        "//sim",
    ],
) for tool in TOOLS]

[sh_test(
    name = name,
    size = "small",
    srcs = [name + ".sh"],
    args = ["$(rootpath %s)" % program for program in programs],
    data = programs + ["//tools:expect.sh"],
) for name, programs in [
    (
        "info_test",
        [":info_sim"],
    ),
    (
        "tune_test",
        [
            ":tune_sim",
            ":info_sim",
        ],
    ),
]]

cc_test(
    name = "ladder_test",
    size = "small",
    srcs = ["ladder_test.c"],
    tags = ["sanitize"],
    deps = [
        ":ladder",
        "//sim",
        "//tests/gtest_adapter",
    ],
)
