CONTENTS = [
    "allsum.pc",
    "allsum-config.cmake",
    "allsum-config-version.cmake",
    "archive.BUILD",
    "//:liballsum.a",
    "//:liballsum.so.0",
    "//csrc/nccl_shim:liballsum_nccl.so",
    "//csrc/nccl_shim:liballsum_nccl_preload.so",
    "//include:allsum.h",
    "//tools:mps.sh",
    "//tools/cli:allsum-info",
    "//tools/cli:allsum-tune",
]

genrule(
    name = "dist",
    srcs = CONTENTS,
    outs = ["allsum.tar.gz"],
    cmd = "$(location pack.sh) $@ $(location @patchelf) $(SRCS)",
    tools = [
        "pack.sh",
        "@patchelf",
    ],
    visibility = ["//visibility:public"],
)
