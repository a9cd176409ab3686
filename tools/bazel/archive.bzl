"""A static library that is complete in itself.

    complete_archive(name = "archive", out = "liballsum.a", deps = [...])

holds the objects of `deps` and of all that they depend on. Prebuilt libraries are left out.
"""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

def _complete_archive(ctx):
    merged = cc_common.merge_cc_infos(cc_infos = [dep[CcInfo] for dep in ctx.attr.deps])
    objects = [
        object
        for linker_input in merged.linking_context.linker_inputs.to_list()
        for library in linker_input.libraries
        for object in library.pic_objects or library.objects
    ]
    ctx.actions.run(
        executable = "ar",
        # `q` keeps objects that share a file name, and `D` leaves out times and owners.
        arguments = ["qcsD", ctx.outputs.out.path] + [object.path for object in objects],
        inputs = objects,
        outputs = [ctx.outputs.out],
        mnemonic = "Archive",
        use_default_shell_env = True,
    )

complete_archive = rule(
    _complete_archive,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "out": attr.output(mandatory = True),
    },
)
