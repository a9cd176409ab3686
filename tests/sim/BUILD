load("@rules_cc//cc:defs.bzl", "cc_library")
load(":image.bzl", "SIM_COPTS", "sim_image")

KERNELS = [
    "gate",
    "probe",
    "pull_one_shot",
    "pull_parts",
    "pull_two_shot",
    "push_one_shot",
    "push_parts",
    "push_two_shot",
    "skip",
]

VIRTUAL_TIME = [
    "baton.c",
    "baton.h",
    "engine.c",
    "engine.h",
    "os.c",
    "os.h",
    "processes.c",
]

# The rig's other back end: a program links this in place of //tools/rig:gpu.
cc_library(
    name = "sim",
    srcs = VIRTUAL_TIME,
    hdrs = ["sim.h"],
    copts = SIM_COPTS,
    linkopts = [
        "-Wl,--wrap=clock_gettime,--wrap=nanosleep",
        "-Wl,--wrap=pthread_create,--wrap=pthread_join,--wrap=pthread_mutex_lock",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":core",
        "//csrc/comm",
        "//tools/rig",
    ],
    alwayslink = True,
)

# The driver and the GPUs, which need a scheduler: that of :sim or of real_time.
cc_library(
    name = "core",
    srcs = glob(
        ["*.c"],
        exclude = VIRTUAL_TIME,
    ),
    hdrs = glob(
        ["*.h"],
        exclude = VIRTUAL_TIME + [
            "device.h",
            "primitives.h",
        ],
    ),
    copts = SIM_COPTS,
    linkopts = [
        "-lm",
        "-pthread",
    ],
    visibility = [":__subpackages__"],
    deps = [
        ":primitives",
        "//tools/rig:device_h",
    ] + [":allsum_image_" + kernel for kernel in KERNELS],
    alwayslink = True,
)

[sim_image(
    name = "allsum_image_" + kernel,
    src = "//csrc/kernels:%s.cu" % kernel,
    deps = ["//csrc/kernels:headers"],
) for kernel in KERNELS]

cc_library(
    name = "primitives",
    hdrs = ["device.h"],
    textual_hdrs = ["primitives.h"],
    visibility = ["//visibility:public"],
    deps = ["//csrc/kernels:primitives"],
)

# For tests that run on both back ends, and refer to the simulator weakly.
cc_library(
    name = "sim_h",
    hdrs = ["sim.h"],
    visibility = ["//tests:__subpackages__"],
)
