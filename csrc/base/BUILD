load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

# Holds no state, so the NCCL shim and the programs may link it beside the library.
cc_library(
    name = "utilities",
    srcs = ["text.c"],
    hdrs = [
        "arithmetic.h",
        "deadline.h",
        "hash.h",
        "text.h",
    ],
)

# For code that must link none of the library.
cc_library(
    name = "headers",
    hdrs = [
        "arithmetic.h",
        "driver.h",
    ],
    deps = [
        "//include:allsum_h",
        "@cuda//:headers",
    ],
)

cc_library(
    name = "base",
    srcs = [
        "driver.c",
        "error.c",
        "public_structs.c",
    ],
    hdrs = [
        "error.h",
        "public_structs.h",
    ],
    local_defines = ["_GNU_SOURCE"],
    deps = [
        ":headers",
        ":utilities",
    ],
)

# The real driver, which the simulator replaces.
cc_library(
    name = "libcuda",
    srcs = ["libcuda.c"],
    local_defines = ["_GNU_SOURCE"],
    deps = [":headers"],
    alwayslink = True,
)
