load("@rules_cc//cc:defs.bzl", "cc_binary")
load("@rules_shell//shell:sh_test.bzl", "sh_test")

DEPS = [
    "//include:allsum_h",
    "//support/reference",
    "//support/launcher",
    "//support/program",
]

# Hands over to :all_reduce_sim where it finds no GPU.
cc_binary(
    name = "all_reduce",
    srcs = ["all_reduce.c"],
    data = [":all_reduce_sim"],
    local_defines = ['SIMULATOR_RUNFILE=\\"$(rlocationpath :all_reduce_sim)\\"'],
    deps = DEPS + ["//support/launcher:real_gpus"],
)

cc_binary(
    name = "all_reduce_sim",
    srcs = ["all_reduce.c"],
    local_defines = ['SIMULATOR_RUNFILE=\\"\\"'],
    deps = DEPS + ["//sim"],
)

sh_test(
    name = "all_reduce_test",
    size = "small",
    srcs = ["all_reduce_test.sh"],
    args = ["$(rootpath :all_reduce)"],
    data = [
        ":all_reduce",
        "//tools:expect.sh",
    ],
)

cc_binary(
    name = "collective",
    srcs = ["collective.c"],
    deps = DEPS + ["//support/launcher:real_gpus"],
)

cc_binary(
    name = "collective_sim",
    testonly = True,
    srcs = [
        "collective.c",
        "simulated_launcher.c",
    ],
    linkopts = ["-Wl,--wrap=main"],
    deps = DEPS + ["//sim"],
)

sh_test(
    name = "collective_test",
    size = "small",
    srcs = ["collective_test.sh"],
    args = [
        "$(rootpath :collective)",
        "$(rootpath :collective_sim)",
    ],
    data = [
        ":collective",
        ":collective_sim",
        "//tools:expect.sh",
    ],
)

cc_binary(
    name = "multi_node",
    srcs = ["multi_node.c"],
    deps = DEPS + [
        "//support/launcher:nccl",
        "//support/launcher:real_gpus",
    ],
)

sh_test(
    name = "multi_node_test",
    size = "small",
    srcs = ["multi_node_test.sh"],
    args = ["$(rootpath :multi_node)"],
    data = [
        ":multi_node",
        "//tools:expect.sh",
    ],
)

# For tools/bundle.sh.
filegroup(
    name = "gpu_checks",
    srcs = [
        "collective_test.sh",
        ":collective",
        ":multi_node",
        "//tools:expect.sh",
    ],
)
