load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "text",
    srcs = ["text.c"],
    hdrs = ["text.h"],
)

# All host logic. A program also links a driver and the kernel images.
cc_library(
    name = "comm",
    srcs = glob(
        ["*.c"],
        exclude = ["text.c"],
    ),
    hdrs = glob(["*.h"]),
    local_defines = ["_GNU_SOURCE"],
    deps = [
        ":text",
        "//csrc/ipc",
        "//csrc/kernels:layout",
    ],
)
