load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

# A program links this and one back end: :gpu or //tests/sim.
cc_library(
    name = "rig",
    srcs = [
        "device.c",
        "ranks.c",
    ],
    hdrs = [
        "backend.h",
        "device.h",
        "ranks.h",
    ],
    deps = [
        "//csrc/comm",
        "//csrc/ipc:driver_h",
        "//include:allsum_h",
    ],
)

# For the simulator, which defines the driver calls that it lists.
cc_library(
    name = "device_h",
    hdrs = ["device.h"],
    deps = ["//csrc/ipc:driver_h"],
)

# What the main function of a command needs.
cc_library(
    name = "program",
    srcs = [
        "options.c",
        "program.c",
    ],
    hdrs = [
        "options.h",
        "program.h",
    ],
    data = ["//tools:mps.sh"],
    local_defines = ['MPS_RUNFILE=\\"$(rlocationpath //tools:mps.sh)\\"'],
    deps = [
        ":rig",
        "//csrc/comm",
    ],
)

# Always linked, because the libraries that call a back end cannot name it as a dependency.
cc_library(
    name = "gpu",
    srcs = ["processes.c"],
    deps = [
        ":rig",
        "//csrc/comm",
        "//csrc/ipc:libcuda",
        "//csrc/kernels:images",
        "//include:allsum_h",
    ],
    alwayslink = True,
)

cc_library(
    name = "nccl",
    srcs = ["nccl.c"],
    hdrs = ["nccl.h"],
    data = ["@nccl//:library"],
    linkopts = ["-ldl"],
    local_defines = ['NCCL_RUNFILE=\\"$(rlocationpath @nccl//:library)\\"'],
    deps = [
        ":program",
        ":rig",
        "@nccl//:headers",
    ],
)
