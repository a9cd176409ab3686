load("@rules_cc//cc:defs.bzl", "cc_library")

# All host logic. A program also links a driver and the kernel images.
cc_library(
    name = "comm",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    local_defines = ["_GNU_SOURCE"],
    visibility = ["//visibility:public"],
    deps = [
        "//csrc/ipc",
        "//csrc/kernels:layout",
    ],
)
