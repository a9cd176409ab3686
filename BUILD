load("//tools/bazel:cuda.bzl", "cuda_archs_flag")

package(default_visibility = ["//visibility:public"])

cuda_archs_flag(
    name = "cuda_archs",
    build_setting_default = [
        "80",
        "90",
        "100",
        "120",
    ],
)
