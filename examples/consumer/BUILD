# These programs are for projects of their own: tools/dist/check.sh builds them outside the checkout.

load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "single_process",
    srcs = ["single_process.c"],
    deps = [
        "//:static",
        "@cuda//:cudart_static",
    ],
)
