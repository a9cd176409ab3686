load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_test")
load("@rules_shell//shell:sh_test.bzl", "sh_test")

package(default_testonly = True)

TOOLS = [
    "info",
    "tune",
]

[cc_binary(
    name = tool + "_sim",
    srcs = ["test_machine.c"],
    deps = [
        "//sim",
        "//tools/cli:" + tool,
    ],
) for tool in TOOLS]

[sh_test(
    name = script.removesuffix(".sh"),
    size = "small",
    srcs = [script],
    args = ["$(rootpath %s_sim)" % tool for tool in TOOLS],
    data = [tool + "_sim" for tool in TOOLS] + ["//tools:expect.sh"],
) for script in glob(["*_test.sh"])]

cc_test(
    name = "sweep_test",
    size = "small",
    srcs = ["sweep_test.c"],
    tags = ["sanitize"],
    deps = [
        "//sim",
        "//tests/gtest_adapter",
        "//tools/cli:common",
    ],
)
