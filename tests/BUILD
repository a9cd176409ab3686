load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")
load("@rules_shell//shell:sh_test.bzl", "sh_test")

package(default_testonly = True)

# The tests that run on both back ends.
cc_library(
    name = "suite",
    srcs = glob([
        "collectives/*",
        "comm/*",
        "failure/*",
        "fusions/*",
        "released/*",
    ]),
    deps = [
        "//tests/harness",
        "//tests/harness:kernels_h",
        "//tests/soak:sequences",
    ],
    alwayslink = True,
)

cc_test(
    name = "sim_test",
    size = "large",
    srcs = glob(["sim/*.c"]) + ["sim/machine.h"],
    linkopts = ["-Wl,--wrap=allsum_version"],
    shard_count = 2,
    tags = [
        "sanitize",
        "tsan",
    ],
    deps = [
        ":suite",
        "//tests/harness:sim",
    ],
)

cc_binary(
    name = "gpu_suite",
    srcs = glob(["gpu/*"]),
    deps = [
        ":suite",
        "//support/launcher:nccl",
        "//tests/harness:gpu",
    ],
)

sh_test(
    name = "gpu_test",
    srcs = ["//tools:mps.sh"],
    args = [
        "--if-available",
        "$(rootpath :gpu_suite)",
    ],
    data = [":gpu_suite"],
    tags = ["exclusive"],
)

cc_test(
    name = "host_test",
    size = "small",
    srcs = glob(["unit/*"]),
    tags = ["sanitize"],
    deps = [
        "//sim",
        "//tests/harness",
    ],
)
