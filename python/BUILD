load("@rules_cc//cc:defs.bzl", "cc_binary")

# The operators' kernels. Manual, so that only the wheel and the linter fetch PyTorch's headers.
cc_binary(
    name = "liballsum_torch.so",
    srcs = glob([
        "native/*.cc",
        "native/*.h",
    ]) + ["libtorch.so"],
    additional_linker_inputs = ["native/exports.map"],
    copts = ["-fvisibility=hidden"],
    linkopts = [
        "-Wl,--version-script=$(location native/exports.map)",
        # A private copy, since the one that PyTorch has loaded may be older than the compiler.
        "-l:libstdc++.a",
        "-Wl,--gc-sections",
        "-ldl",
        "-pthread",
    ],
    linkshared = True,
    local_defines = [
        # 2.11, the oldest supported PyTorch. The headers then offer nothing that it lacks.
        "TORCH_TARGET_VERSION=0x020b000000000000",
        "USE_CUDA",
    ],
    tags = ["manual"],
    deps = [
        "//:shared",
        "//csrc/base:headers",
        "@torch//:stable_headers",
    ],
)

# Empty, and not shipped. Linking it makes the loader look for PyTorch's functions in the
# libtorch.so that `import torch` has loaded, and in the CPU and CUDA libraries beneath that.
cc_binary(
    name = "libtorch.so",
    linkopts = ["-Wl,-soname,libtorch.so"],
    linkshared = True,
    tags = ["manual"],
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
