load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "driver_h",
    hdrs = ["driver.h"],
    deps = [
        "//include:allsum_h",
        "@cuda//:headers",
    ],
)

# The host seam, which the simulator replaces.
cc_library(
    name = "libcuda",
    srcs = ["libcuda.c"],
    local_defines = ["_GNU_SOURCE"],
    deps = [":driver_h"],
    alwayslink = True,
)

cc_library(
    name = "ipc",
    srcs = glob(
        ["*.c"],
        exclude = ["libcuda.c"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["driver.h"],
    ),
    local_defines = ["_GNU_SOURCE"],
    deps = [
        ":driver_h",
        "//csrc/kernels:layout",
        "@numa",
    ],
)
