"""Rules that run nvcc.

    load("//tools/bazel:cuda.bzl", "cuda_image")

    cuda_image(name = "push_image", src = "push.cu", deps = [":headers"])

gives a cc_library that defines `const unsigned char push_image[]`, a fatbin for cuLibraryLoadData.
`:push_image.fatbin` is the same as a file. `--//:cuda_archs=90,120` picks the architectures.

A rule of another kind adds NVCC_ATTRS to its own attributes and calls run_nvcc.
"""

load("@rules_cc//cc:defs.bzl", "cc_library")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(":repositories.bzl", "DEFAULT_ARCHS")

CudaArchsInfo = provider("The GPU architectures to compile for.", fields = ["archs"])

def _cuda_archs_flag(ctx):
    text = ctx.build_setting_value
    if text in ["auto", "all"]:  # they differ only for //examples:all_reduce
        return CudaArchsInfo(archs = DEFAULT_ARCHS)
    if not all([arch.isdigit() and int(arch) >= 80 for arch in text.split(",")]):
        fail("--//:cuda_archs takes auto, all, or numbers from 80 up, such as 80,90; got '%s'" % text)
    return CudaArchsInfo(archs = sorted([int(arch) for arch in text.split(",")]))

cuda_archs_flag = rule(_cuda_archs_flag, build_setting = config.string(flag = True))

NVCC_ATTRS = {
    "archs": attr.int_list(doc = "In place of --//:cuda_archs."),
    "copts": attr.string_list(doc = "More options for nvcc."),
    "deps": attr.label_list(providers = [CcInfo], doc = "Libraries whose headers `src` includes."),
    "hdrs": attr.label_list(allow_files = True, doc = "Private headers."),
    "src": attr.label(allow_single_file = [".cu"], mandatory = True),
    "_archs": attr.label(default = "//:cuda_archs"),
    "_nvcc": attr.label(
        default = "@cuda//:nvcc",
        allow_single_file = True,
        executable = True,
        cfg = "exec",
    ),
}

def _gencode_flags(archs):
    """The kernels differ only between sm_8x and the rest, so nvcc's front end runs twice at most.

    Only the later PTX is embedded: sm_80 code already runs on every sm_8x card.
    """
    virtual = {arch: 80 if arch < 90 else 90 for arch in archs}
    flags = ["-gencode=arch=compute_%d,code=sm_%d" % (virtual[arch], arch) for arch in archs]
    return flags + ["-gencode=arch=compute_{0},code=compute_{0}".format(virtual[archs[-1]])]

def run_nvcc(ctx, output, flags):
    """Compiles the rule's `src` for the chosen architectures.

    Args:
      ctx: the context of a rule with NVCC_ATTRS.
      output: the file to write.
      flags: what to make of the source, such as ["--fatbin"].
    """
    infos = [dep[CcInfo] for dep in ctx.attr.deps]
    context = cc_common.merge_cc_infos(cc_infos = infos).compilation_context
    args = ctx.actions.args()
    args.add_all(["-std=c++17", "-I" + (ctx.label.workspace_root or ".")])
    args.add_all(_gencode_flags(ctx.attr.archs or ctx.attr._archs[CudaArchsInfo].archs))
    args.add_all(context.defines, format_each = "-D%s")
    args.add_all(context.includes, format_each = "-I%s")
    args.add_all(context.system_includes, before_each = "-isystem")
    args.add_all(flags + ctx.attr.copts + [ctx.file.src, "-o", output])
    ctx.actions.run(
        executable = ctx.executable._nvcc,
        arguments = [args],
        inputs = depset([ctx.file.src] + ctx.files.hdrs, transitive = [context.headers]),
        outputs = [output],
        mnemonic = "Nvcc",
        progress_message = "Compiling %s with nvcc" % ctx.file.src.short_path,
        use_default_shell_env = True,  # nvcc looks for the host compiler on PATH
    )

def _cuda_fatbin(ctx):
    fatbin = ctx.actions.declare_file(ctx.label.name + ".bin")
    run_nvcc(ctx, fatbin, [
        "--fatbin",
        "-Xfatbin=--compress-all",
        "--Werror=all-warnings",
        "--diag-suppress=128",  # templates leave loops unreachable on purpose
        "--fmad=false",  # the numerical contract makes every fused multiply-add explicit
    ])
    return DefaultInfo(files = depset([fatbin]))

_cuda_fatbin_rule = rule(_cuda_fatbin, attrs = NVCC_ATTRS)

# cuobjdump looks for device code in the section .nv_fatbin. The bytes are spelled out because Bazel
# would not see a dependency through .incbin.
_EMBED = """cat >$@ <<END
.section .nv_fatbin, "a"
.globl {symbol}
.hidden {symbol}
.balign 8
{symbol}:
$$(od -An -v -tx8 -w8 $< | sed 's/ /.quad 0x/')
.section .note.GNU-stack, ""
END"""

def cuda_image(name, src, symbol = None, archs = [], deps = [], hdrs = [], copts = [], **kwargs):
    """Compiles one CUDA source and embeds it as a hidden symbol.

    Args:
      name: of the cc_library.
      src: the .cu file.
      symbol: the array's name, if it differs.
      archs: in place of --//:cuda_archs.
      deps: libraries whose headers it includes. They are not linked.
      hdrs: private headers.
      copts: more options for nvcc.
      **kwargs: common attributes, such as visibility and testonly.
    """
    _cuda_fatbin_rule(
        name = name + ".fatbin",
        src = src,
        archs = archs,
        deps = deps,
        hdrs = hdrs,
        copts = copts,
        **kwargs
    )
    native.genrule(
        name = name + ".embed",
        srcs = [name + ".fatbin"],
        outs = [name + ".s"],
        cmd = _EMBED.format(symbol = symbol or name),
        **kwargs
    )
    cc_library(name = name, srcs = [name + ".s"], alwayslink = True, **kwargs)
