load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")
load("@rules_shell//shell:sh_test.bzl", "sh_test")

package(default_testonly = True)

# The tests that run on both back ends.
cc_library(
    name = "suite",
    srcs = [
        "calls_test.c",
        "fixture.c",
        "lifecycle_test.c",
    ],
    hdrs = ["fixture.h"],
    deps = [
        "//tests/harness",
        "@nccl//:headers",
    ],
    alwayslink = True,
)

cc_test(
    name = "sim_test",
    size = "small",
    srcs = [
        "choice_test.c",
        "fake_nccl.c",
        "fake_nccl.h",
        "machine_test.c",
    ],
    tags = [
        "sanitize",
        "tsan",
    ],
    deps = [
        ":suite",
        "//csrc/nccl_shim:logic",
        "//sim",
    ],
)

# The NCCL shim comes before NCCL, as under LD_PRELOAD.
cc_binary(
    name = "gpu_suite",
    srcs = [
        "real_backend.c",
        "//csrc/nccl_shim:liballsum_nccl.so",
        "@nccl//:library",
    ],
    deps = [
        ":suite",
        "//:shared",
        "//support/launcher:real_gpus",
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

LIBRARIES = {
    "NCCL_LIBRARY": "@nccl//:library",
    "PATH_LIBRARY": "//csrc/nccl_shim:liballsum_nccl.so",
    "PRELOAD_LIBRARY": "//csrc/nccl_shim:liballsum_nccl_preload.so",
}

cc_test(
    name = "link_test",
    size = "small",
    srcs = ["link_test.c"],
    data = LIBRARIES.values(),
    linkopts = ["-ldl"],
    local_defines = ['%s=\\"$(rootpath %s)\\"' % entry for entry in LIBRARIES.items()],
    deps = [
        "//tests/gtest_adapter",
        "@nccl//:headers",
    ],
)
