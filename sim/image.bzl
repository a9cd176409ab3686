"""Compiles a CUDA source for the CPU simulator."""

load("@rules_cc//cc:defs.bzl", "cc_library")

# The simulator tells ThreadSanitizer nothing of its thousands of fibers; see sanitizers.h.
SIM_COPTS = ["-fno-sanitize=thread"]

_WRAPPER = """cat >$@ <<'END'
#define SIM_IMAGE "{symbol}"
extern "C" const unsigned char {symbol}[] = SIM_IMAGE;
#include "sim/primitives.h"
#include "$(rootpath {src})"
END"""

def sim_image(name, src, symbol = None, deps = [], **kwargs):
    """The counterpart of cuda_image: defines `const unsigned char name[]` for cuLibraryLoadData.

    Args:
      name: of the cc_library.
      src: the .cu file.
      symbol: the array's name, if it differs, as it must beside a cuda_image in one package.
      deps: libraries whose headers it includes.
      **kwargs: common attributes, such as visibility and testonly.
    """
    native.genrule(
        name = name + ".wrap",
        srcs = [src],
        outs = [name + ".cc"],
        cmd = _WRAPPER.format(symbol = symbol or name, src = src),
        **kwargs
    )
    cc_library(
        name = name,
        srcs = [name + ".cc"],
        textual_hdrs = [src],
        copts = SIM_COPTS + [
            "-Og",  # nearly as fast as -O1, and compiled in half the time, or a quarter if sanitised
            "-fno-exceptions",
            "-fno-strict-aliasing",
            "-Wno-maybe-uninitialized",
        ],
        deps = deps + ["//sim:primitives"],
        alwayslink = True,
        **kwargs
    )
