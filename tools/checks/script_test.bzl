"""A test that runs `script` with `args` and then the paths of `files`."""

load("@rules_shell//shell:sh_test.bzl", "sh_test")

def script_test(name, script, files, args = [], **kwargs):
    sh_test(
        name = name,
        size = "small",
        srcs = [script],
        args = args + ["$(rootpath %s)" % file for file in files],
        data = files,
        **kwargs
    )
