load("@rules_shell//shell:sh_test.bzl", "sh_test")

exports_files([
    "expect.sh",
    "mps.sh",
])

sh_test(
    name = "mps_test",
    size = "small",
    srcs = ["mps_test.sh"],
    args = ["$(rootpath mps.sh)"],
    data = [
        "expect.sh",
        "mps.sh",
    ],
)

sh_test(
    name = "fit_link_model_test",
    size = "small",
    srcs = ["fit_link_model_test.sh"],
    args = ["$(rootpath fit_link_model.py)"],
    data = [
        "expect.sh",
        "fit_link_model.py",
    ],
)
