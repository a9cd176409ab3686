load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")

# The tests link these libraries with the simulator.
package(default_visibility = ["//tests/cli:__pkg__"])

cc_library(
    name = "common",
    srcs = glob(
        ["*.c"],
        exclude = [
            "info.c",
            "tune.c",
        ],
    ),
    hdrs = glob(["*.h"]),
    deps = [
        "//csrc/tuning",
        "//support/launcher",
        "//support/program",
        "//support/reference",
        "//support/timing",
    ],
)

TOOLS = [
    "info",
    "tune",
]

[cc_library(
    name = tool,
    srcs = [tool + ".c"],
    deps = [":common"],
    alwayslink = True,
) for tool in TOOLS]

[cc_binary(
    name = "allsum-" + tool,
    visibility = ["//visibility:public"],
    deps = [
        ":" + tool,
        "//support/launcher:real_gpus",
    ],
) for tool in TOOLS]
