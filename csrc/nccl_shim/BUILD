load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")

package(default_visibility = ["//visibility:public"])

# A program that links this also needs allsum, and a definition of nccl_symbols.h.
cc_library(
    name = "logic",
    srcs = glob(
        ["*.c"],
        exclude = [
            "graph_launch.c",
            "nccl_symbols.c",
        ],
    ),
    hdrs = glob(["*.h"]),
    deps = [
        "//csrc/base:utilities",
        "//include:allsum_h",
    ],
    alwayslink = True,
)

# An empty library with NCCL's soname, so that linking against NCCL needs no copy of it.
cc_binary(
    name = "empty.so",
    linkopts = ["-Wl,-soname,libnccl.so.2"],
    linkshared = True,
    visibility = ["//visibility:private"],
)

# The first depends on NCCL, so that dlsym on its handle finds the calls that it does not define.
# The second must not, or it would load the system's NCCL in place of the program's own.
[cc_binary(
    name = name,
    srcs = [
        "graph_launch.c",
        "nccl_symbols.c",
    ],
    additional_linker_inputs = ["exports.map"] + needed,
    linkopts = [
        "-Wl,--version-script=$(location exports.map)",
        "-Wl,-soname," + name,
        "-Wl,-z,defs,-z,nodelete",
        "-ldl",
        "-pthread",
    ] + ["-Wl,--push-state,--no-as-needed,$(location %s),--pop-state" % file for file in needed],
    linkshared = True,
    deps = [
        ":logic",
        "//:shared",
    ],
) for name, needed in [
    (
        "liballsum_nccl.so",
        [":empty.so"],
    ),
    ("liballsum_nccl_preload.so", []),
]]
