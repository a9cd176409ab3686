load("@rules_shell//shell:sh_test.bzl", "sh_test")

exports_files(["mps.sh"])

sh_test(
    name = "mps_test",
    size = "small",
    srcs = ["mps_test.sh"],
    args = ["$(rootpath mps.sh)"],
    data = ["mps.sh"],
)
