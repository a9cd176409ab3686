load("@rules_cc//cc:defs.bzl", "cc_library")
load("//csrc/kernels:sources.bzl", "KERNEL_SOURCES")
load(":image.bzl", "SIM_COPTS", "sim_image")

package(default_visibility = [
    "//examples:__pkg__",
    "//sim:__subpackages__",
    "//tests:__subpackages__",
])

# The launcher's other back end: a program links this in place of //support/launcher:real_gpus.
cc_library(
    name = "sim",
    srcs = glob(["virtual_time/*"]),
    hdrs = ["sim.h"],
    copts = SIM_COPTS,
    linkopts = [
        "-Wl,--wrap=clock_gettime,--wrap=nanosleep",
        "-Wl,--wrap=pthread_create,--wrap=pthread_join,--wrap=pthread_mutex_lock",
    ],
    deps = [
        ":core",
        "//csrc/call",
        "//support/launcher",
    ],
    alwayslink = True,
)

# The driver and the GPUs, which need a scheduler: that of :sim or of real_time.
cc_library(
    name = "core",
    srcs = glob(
        [
            "*.c",
            "*/*.c",
        ],
        exclude = ["virtual_time/*"],
    ),
    hdrs = glob(
        [
            "*.h",
            "*/*.h",
        ],
        exclude = [
            "virtual_time/*",
            "device.h",
            "primitives.h",
        ],
    ),
    copts = SIM_COPTS,
    linkopts = [
        "-lm",
        "-pthread",
    ],
    deps = [
        ":primitives",
        "//support/launcher:gpu_h",
    ] + KERNEL_SOURCES.keys(),
    alwayslink = True,
)

[sim_image(
    name = name,
    src = source,
    deps = ["//csrc/kernels:headers"],
) for name, source in KERNEL_SOURCES.items()]

cc_library(
    name = "primitives",
    hdrs = ["device.h"],
    textual_hdrs = ["primitives.h"],
    deps = ["//csrc/kernels:primitives"],
)

# For tests that run on both back ends, and refer to the simulator weakly.
cc_library(
    name = "sim_h",
    hdrs = ["sim.h"],
)
