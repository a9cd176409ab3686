load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "hello_c",
    srcs = ["hello.c"],
    deps = ["@allsum//:shared"],
)

cc_binary(
    name = "hello_cc",
    srcs = ["hello.cc"],
    deps = ["@allsum//:static"],
)
