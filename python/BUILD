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

# Lets vLLM's extension load where there is no driver.
genrule(
    name = "driver_stub",
    testonly = True,
    srcs = ["@cuda//:stubs/libcuda.so.1"],
    outs = ["stubs/libcuda.so.1"],
    cmd = "cp $< $@",
    tags = ["manual"],
)
