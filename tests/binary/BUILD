# Checks of the library as it is shipped.

load("@rules_cc//cc:defs.bzl", "cc_test")
load("//tools/bazel:cuda.bzl", "cuda_image")
load(":script_test.bzl", "script_test")

LIBRARY = "//:liballsum.so.0"

script_test(
    name = "architectures_test",
    args = ["architectures"],
    path_args = [
        LIBRARY,
        "@cuobjdump",
    ],
    script = "library_test.sh",
    tags = ["all_archs"],
)

script_test(
    name = "dependencies_test",
    args = ["dependencies"],
    path_args = [LIBRARY],
    script = "library_test.sh",
)

script_test(
    name = "exports_test",
    args = ["exports"],
    path_args = [
        LIBRARY,
        "//include:allsum.h",
    ],
    script = "library_test.sh",
)

script_test(
    name = "size_test",
    args = ["size"],
    path_args = [LIBRARY],
    script = "library_test.sh",
)

script_test(
    name = "pdl_order_test",
    timeout = "moderate",
    path_args = [
        "@cuobjdump",
        LIBRARY,
    ],
    script = "pdl_order.py",
)

script_test(
    name = "pdl_samples_test",
    path_args = [
        "pdl_order.py",
        "@cuobjdump",
        ":pdl_samples.fatbin",
        "pdl_samples.cu",
    ],
    script = "pdl_samples_test.sh",
)

cuda_image(
    name = "pdl_samples",
    testonly = True,
    src = "pdl_samples.cu",
    deps = ["//csrc/kernels:primitives"],
)

[
    cc_test(
        name = linkage + "_no_gpu_test",
        size = "small",
        srcs = ["no_gpu_test.c"],
        linkopts = ["-ldl"],
        deps = ["//:" + linkage],
    )
    for linkage in [
        "shared",
        "static",
    ]
]
