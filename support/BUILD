# The packages that may depend on support/. The library itself is not among them.
package_group(
    name = "users",
    packages = [
        "//bench/...",
        "//examples/...",
        "//sim/...",
        "//support/...",
        "//tests/...",
        "//tools/cli",
    ],
)
