"""Forwards to Bazel 7's cc_common."""

load(":builtins.bzl", "builtins")

cc_common = builtins.cc_common
