load("@local_gpus//:archs.bzl", "LOCAL_ARCHS")
load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("@rules_shell//shell:sh_test.bzl", "sh_test")

DEPS = [
    "//include:allsum_h",
    "//support/reference",
    "//support/launcher",
    "//support/program",
]

# The first example depends on nothing that a user lacks.
cc_library(
    name = "all_reduce_main",
    srcs = ["all_reduce.c"],
    deps = [
        "//include:allsum_h",
        "@cuda//:headers",
    ],
    alwayslink = True,
)

cc_library(
    name = "simulated_runtime",
    srcs = ["harness/simulated_runtime.c"],
    deps = ["//sim"],
)

REAL_RUNTIME = [
    "//support/launcher:real_driver",
    "@cuda//:cudart_static",
]

ON_ANY_GPU = REAL_RUNTIME + ["//csrc/kernels:images"]

ON_THIS_MACHINE = REAL_RUNTIME + ["//csrc/kernels:local_images"] if LOCAL_ARCHS else [":simulated_runtime"]

# By default :all_reduce builds only what this machine can run. A build for GPUs that finds none hands
# over to :all_reduce_sim, if that has been built for it or lies beside it.
[cc_binary(
    name = name,
    srcs = ["harness/run_and_check.c"],
    data = [":all_reduce_sim"] if brings_simulator else [],
    linkopts = ["-Wl,--wrap=main,--wrap=allsum_all_reduce_norm"],
    local_defines = ['SIMULATOR_RUNFILE=\\"%s\\"' % ("$(rlocationpath :all_reduce_sim)" if brings_simulator else "/all_reduce_sim")],
    deps = DEPS + [":all_reduce_main"] + back_end,
) for name, brings_simulator, back_end in [
    (
        "all_reduce",
        not LOCAL_ARCHS,
        select({
            "//:auto_archs": ON_THIS_MACHINE,
            "//conditions:default": ON_ANY_GPU,
        }),
    ),
    ("all_reduce_gpu", True, ON_ANY_GPU),
    (
        "all_reduce_sim",
        False,
        [":simulated_runtime"],
    ),
]]

sh_test(
    name = "all_reduce_test",
    size = "small",
    srcs = ["all_reduce_test.sh"],
    args = [
        "$(rootpath :all_reduce)",
        "$(rootpath :all_reduce_gpu)",
    ],
    data = [
        ":all_reduce",
        ":all_reduce_gpu",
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
        "harness/simulated_launcher.c",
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
