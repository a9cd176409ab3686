"""Forwards to Bazel 7's CcInfo."""

load(":builtins.bzl", "builtins")

CcInfo = builtins.CcInfo
