load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//support:users"])

# A program links this and one back end: :real_gpus or //sim.
cc_library(
    name = "launcher",
    srcs = [
        "failure.c",
        "gpu.c",
        "ranks.c",
    ],
    hdrs = [
        "backend.h",
        "failure.h",
        "gpu.h",
        "ranks.h",
    ],
    deps = [
        "//csrc/call",
    ],
)

# For the simulator, which defines the driver calls that it lists.
cc_library(
    name = "gpu_h",
    hdrs = ["gpu.h"],
    deps = ["//csrc/base:headers"],
)

# Always linked, because the libraries that call a back end cannot name it as a dependency.
cc_library(
    name = "real_driver",
    srcs = ["processes.c"],
    deps = [
        ":launcher",
        "//csrc/base:libcuda",
    ],
    alwayslink = True,
)

cc_library(
    name = "real_gpus",
    deps = [
        ":real_driver",
        "//csrc/kernels:images",
    ],
)

cc_library(
    name = "nccl",
    srcs = ["nccl.c"],
    hdrs = ["nccl.h"],
    data = ["@nccl//:library"],
    linkopts = ["-ldl"],
    local_defines = ['NCCL_RUNFILE=\\"$(rlocationpath @nccl//:library)\\"'],
    deps = [
        ":launcher",
        "//support/program",
        "@nccl//:headers",
    ],
)
