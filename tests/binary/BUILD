# Checks of the library as it is shipped.

load("@rules_cc//cc:defs.bzl", "cc_test")
load("//tools/bazel:cuda.bzl", "cuda_image")
load(":script_test.bzl", "script_test")

LIBRARY = "//:liballsum.so.0"

# architectures_test, dependencies_test, exports_test and size_test.
[script_test(
    name = check + "_test",
    args = [check],
    path_args = [LIBRARY] + other_files,
    script = "library_test.sh",
    tags = ["all_archs"] if check == "architectures" else [],
) for check, other_files in {
    "architectures": ["@cuobjdump"],
    "dependencies": [],
    "exports": ["//include:allsum.h"],
    "size": [],
}.items()]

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
