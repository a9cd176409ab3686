load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")

package(default_testonly = True)

cc_library(
    name = "sequences",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = [
            "main.c",
            "soak.h",
        ],
    ),
    hdrs = ["soak.h"],
    visibility = ["//tests:__pkg__"],
    deps = [
        "//sim:sim_h",
        "//tests/harness:kernels_h",
        "//tests/harness:trial",
    ],
)

[cc_binary(
    name = name,
    srcs = ["main.c"],
    deps = [
        ":sequences",
        "//support/program",
        back_end,
    ],
) for name, back_end in [
    ("soak", "//tests/harness:gpu"),
    ("soak_sim", "//tests/harness:sim"),
]]
