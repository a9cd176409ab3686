"""Outside dependencies: the machine's own where they suit, else the ones in pins.txt.

    @cuda//:headers         the driver and runtime headers, as system includes
    @cuda//:cudart_static   the CUDA runtime, for benchmark peers only
    @cuda//:nvcc            the compiler; see cuda.bzl
    @cuda//:stubs/libcuda.so.1   a driver whose every call fails
    @cuobjdump              the disassembler
    @gtest                  GoogleTest, without a main
    @local_gpus//:archs.bzl  LOCAL_ARCHS, the architectures of this machine's GPUs
    @nccl//:headers
    @nccl//:library         libnccl.so.2, a file for `data`: it is loaded with dlopen, never linked
    @numa
    @patchelf               for packaging

Bazel sets up a repository when a target first needs it, so only tests and benchmarks fetch NCCL.
"""

DEFAULT_ARCHS = [80, 90, 100, 120]

_OLDEST_CUDA = (12, 8)

# Build actions do not see the user's search paths or language, so probes must not either.
_PLAIN = {
    "CPATH": "",
    "CPLUS_INCLUDE_PATH": "",
    "LC_ALL": "C",
    "LD_LIBRARY_PATH": "",
    "LIBRARY_PATH": "",
}

_BUILD_PREAMBLE = """\
load("@rules_cc//cc:defs.bzl", "cc_import", "cc_library")

package(default_visibility = ["//visibility:public"])
"""

def _install(ctx, name):
    """Returns the folder of a pinned tool."""
    ctx.report_progress("Installing " + name)
    ctx.watch(Label(":pins.txt"))
    ctx.getenv("ALLSUM_CACHE")  # so that a new cache sets the repository up again
    result = ctx.execute([Label(":install.sh"), name], timeout = 3600)
    if result.return_code != 0:
        fail("\n" + result.stderr)
    prefix = ctx.path(result.stdout.strip())
    ctx.watch(prefix.get_child(".installed"))
    return prefix

def _may_use_system(ctx):
    return not ctx.getenv("ALLSUM_PINNED_TOOLS")

def _system_has(ctx, header, library):
    """Whether the host compiler finds both without help."""
    if not _may_use_system(ctx):
        return False
    ctx.file("probe.cc", "#include <%s>\nint main() {}\n" % header)
    probe = [ctx.getenv("CC", "gcc"), "-std=c++17", "probe.cc", "-o", "probe", "-l" + library]
    return ctx.execute(probe + ["-lstdc++", "-pthread"], environment = _PLAIN).return_code == 0

def _write_build(ctx, text):
    ctx.file("BUILD", _BUILD_PREAMBLE + text)

def _write_launcher(ctx, name, program):
    """Writes a script that runs `program` in place, and that changes when its version does."""
    version = ctx.execute([program, "--version"]).stdout.strip().replace("\n", " ")
    script = "#!/bin/sh\n# {version}\nPATH='{folder}':$PATH exec '{program}' \"$@\"\n"
    ctx.file(name, script.format(version = version, folder = program.dirname, program = program))

def _nvcc_version(ctx, nvcc):
    release = ctx.execute([nvcc, "--version"]).stdout.partition("release ")[2].partition(",")[0]
    return tuple([int(part) for part in release.split(".") if part.isdigit()])

def _system_toolkit(ctx):
    """Returns the root of the machine's CUDA toolkit, or None."""
    home = ctx.getenv("CUDA_HOME")
    if home:
        if _nvcc_version(ctx, home + "/bin/nvcc") < _OLDEST_CUDA:
            fail("CUDA_HOME is %s, which has no bin/nvcc of CUDA %d.%d or later. " %
                 ((home,) + _OLDEST_CUDA) + "Correct it, or unset it to use the pinned compiler.")
        return ctx.path(home)
    if not _may_use_system(ctx):
        return None
    for nvcc in [ctx.which("nvcc"), ctx.path("/usr/local/cuda/bin/nvcc")]:
        if nvcc and _nvcc_version(ctx, nvcc) >= _OLDEST_CUDA:
            root = nvcc.realpath.dirname.dirname
            if _find_in_toolkit(root, "include/cuda.h"):
                return root
    return None

def _find_in_toolkit(root, path):
    """NVIDIA's installers, wheels and conda packages each lay a toolkit out in their own way."""
    for folder in ["targets/x86_64-linux", "targets/sbsa-linux", "."]:
        candidate = root.get_child(folder, path)
        if candidate.exists:
            return candidate
    return None

def _cuda(ctx):
    root = _system_toolkit(ctx) or _install(ctx, "cuda")
    header = _find_in_toolkit(root, "include/cuda.h")
    if not header:
        fail("The CUDA toolkit in %s has no cuda.h." % root)
    ctx.symlink(header.dirname, "include")
    ctx.symlink(header.dirname.dirname.get_child("lib/libcudart_static.a"), "libcudart_static.a")
    ctx.symlink(header.dirname.dirname.get_child("lib/stubs/libcuda.so"), "stubs/libcuda.so.1")
    _write_launcher(ctx, "nvcc", root.get_child("bin/nvcc"))
    _write_build(ctx, """
exports_files(["nvcc", "stubs/libcuda.so.1"])

cc_library(
    name = "headers",
    hdrs = glob(["include/*.h", "include/*.hpp", "include/crt/**", "include/nv/**"]),
    includes = ["include"],
)

cc_library(
    name = "cudart_static",
    srcs = ["libcudart_static.a"],
    linkopts = ["-ldl", "-lrt", "-pthread"],
    deps = [":headers"],
)
""")

def _cuobjdump(ctx):
    root = _system_toolkit(ctx)
    if not (root and all([root.get_child("bin", x).exists for x in ["cuobjdump", "nvdisasm"]])):
        root = _install(ctx, "cuobjdump")
    _write_launcher(ctx, "cuobjdump", root.get_child("bin/cuobjdump"))
    _write_build(ctx, 'exports_files(["cuobjdump"])')

def _system_or_pinned_library(ctx, name, header, pinned_headers):
    if _system_has(ctx, header, name):
        _write_build(ctx, 'cc_library(name = "{0}", linkopts = ["-l{0}", "-pthread"])'.format(name))
        return
    prefix = _install(ctx, name)
    library = prefix.get_child("lib/lib%s.so" % name).realpath
    dynamic_section = ctx.execute(["readelf", "-d", library], environment = _PLAIN).stdout
    soname = dynamic_section.partition("soname: [")[2].partition("]")[0]
    ctx.symlink(library, soname)
    for entry in pinned_headers:
        ctx.symlink(prefix.get_child("include", entry), "include/" + entry)
    _write_build(ctx, """
cc_library(
    name = "{name}",
    srcs = ["{soname}"],
    hdrs = glob(["include/**"]),
    includes = ["include"],
    linkopts = ["-pthread"],
)
""".format(name = name, soname = soname))

def _gtest(ctx):
    _system_or_pinned_library(ctx, "gtest", "gtest/gtest.h", ["gtest"])

def _numa(ctx):
    _system_or_pinned_library(ctx, "numa", "numa.h", ["numa.h", "numaif.h"])

def _nccl(ctx):
    # Always the pinned one: older releases refuse to put several ranks on one GPU.
    prefix = _install(ctx, "nccl")
    ctx.symlink(prefix.get_child("include/nccl.h"), "include/nccl.h")
    ctx.symlink(prefix.get_child("lib/libnccl.so.2"), "libnccl.so.2")

    # Where the machine's libstdc++ is too old for it, a program must start with the pinned one.
    too_old = "not found" in ctx.execute(["ldd", "libnccl.so.2"], environment = _PLAIN).stdout
    linkopts = ["-Wl,--disable-new-dtags,-rpath,%s/lib" % prefix] if too_old else []
    _write_build(ctx, """
cc_library(
    name = "headers",
    hdrs = ["include/nccl.h"],
    includes = ["include"],
    linkopts = %r,
    deps = ["@cuda//:headers"],
)

filegroup(
    name = "library",
    srcs = ["libnccl.so.2"],
)
""" % linkopts)

def _local_gpus(ctx):
    query = "nvidia-smi --query-gpu=compute_cap --format=csv,noheader"
    listed = ctx.execute(["sh", "-c", query], environment = {"PATH": ctx.getenv("PATH")}).stdout
    majors = [line.partition(".")[0] for line in listed.splitlines()]
    archs = [10 * int(major) for major in majors if major.isdigit() and int(major) >= 8]

    # Code runs on any card of its major version, and the driver compiles sm_90's PTX for the rest.
    archs = {arch if arch in DEFAULT_ARCHS else 90: True for arch in archs}
    ctx.file("archs.bzl", "LOCAL_ARCHS = %r\n" % sorted(archs))
    ctx.file("BUILD")

def _patchelf(ctx):
    _write_launcher(ctx, "patchelf", _install(ctx, "patchelf").get_child("bin/patchelf"))
    _write_build(ctx, 'exports_files(["patchelf"])')

_cuda_repository = repository_rule(_cuda, configure = True)
_cuobjdump_repository = repository_rule(_cuobjdump, configure = True)
_gtest_repository = repository_rule(_gtest, configure = True)
_local_gpus_repository = repository_rule(_local_gpus, local = True)
_nccl_repository = repository_rule(_nccl)
_numa_repository = repository_rule(_numa, configure = True)
_patchelf_repository = repository_rule(_patchelf)

# buildifier: disable=unnamed-macro
def allsum_repositories():
    """Declares the repositories above, for WORKSPACE and for MODULE.bazel alike."""
    _cuda_repository(name = "cuda")
    _cuobjdump_repository(name = "cuobjdump")
    _gtest_repository(name = "gtest")
    _local_gpus_repository(name = "local_gpus")
    _nccl_repository(name = "nccl")
    _numa_repository(name = "numa")
    _patchelf_repository(name = "patchelf")

tools = module_extension(lambda _ctx: allsum_repositories())
