load("@rules_cc//cc:defs.bzl", "cc_binary")
load("@rules_shell//shell:sh_test.bzl", "sh_test")

cc_binary(
    name = "end_of_run",
    testonly = True,
    srcs = ["end_of_run.c"],
    deps = ["//bench:runner"],
)

sh_test(
    name = "report_test",
    size = "small",
    srcs = ["report_test.sh"],
    args = ["$(rootpath //bench:allsum_bench) $(rootpath :end_of_run)"],
    data = [
        ":end_of_run",
        "//bench:allsum_bench",
        "//tools:expect.sh",
    ],
)
