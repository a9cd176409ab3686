"""A test that runs `script` with `args` and then the paths of the files in `path_args`."""

load("@rules_shell//shell:sh_test.bzl", "sh_test")

def script_test(name, script, path_args, args = [], **kwargs):
    sh_test(
        name = name,
        size = "small",
        srcs = [script],
        args = args + ["$(rootpath %s)" % file for file in path_args],
        data = path_args,
        **kwargs
    )
