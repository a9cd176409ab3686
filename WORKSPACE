workspace(name = "allsum")

load("//tools/bazel:repositories.bzl", "allsum_repositories")

allsum_repositories()

# Bazel 7 has these rules built in, yet would download their repositories. Stand-ins spare it that.
[
    local_repository(
        name = name,
        path = "tools/bazel/offline/" + name,
    )
    for name in [
        "bazel_skylib",
        "rules_cc",
        "rules_python",
        "rules_shell",
    ]
]
