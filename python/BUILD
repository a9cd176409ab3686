load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "liballsum_torch.so",
    srcs = glob([
        "native/*.c",
        "native/*.h",
    ]),
    copts = [
        # PyTorch reports an error by throwing through the kernel.
        "-fexceptions",
        "-fvisibility=hidden",
    ],
    linkopts = [
        "-Wl,-z,defs",
        "-ldl",
        "-pthread",
    ],
    linkshared = True,
    deps = ["//:shared"],
)

# Takes the library's place in the tests that run without a GPU.
cc_binary(
    name = "libstand_in.so",
    testonly = True,
    srcs = ["tests/stand_in.c"],
    additional_linker_inputs = ["//tools/bazel:exports.map"],
    linkopts = [
        "-Wl,--version-script=$(location //tools/bazel:exports.map)",
        "-Wl,--undefined-version",
        "-Wl,-soname,liballsum.so.0",
    ],
    linkshared = True,
    deps = ["//tools/reference"],
)

# Lets vLLM's extension load where there is no driver.
genrule(
    name = "driver_stub",
    testonly = True,
    srcs = ["@cuda//:stubs/libcuda.so.1"],
    outs = ["stubs/libcuda.so.1"],
    cmd = "cp $< $@",
    tags = ["manual"],
)
