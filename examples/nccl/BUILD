load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "latency",
    srcs = [
        "latency.c",
        "@nccl//:library",
    ],
    deps = [
        "@cuda//:cudart_static",
        "@nccl//:headers",
    ],
)
