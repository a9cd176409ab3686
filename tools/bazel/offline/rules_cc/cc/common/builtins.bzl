"""Bazel 7's own symbols, under names that a file can re-export them from."""

builtins = struct(CcInfo = CcInfo, cc_common = cc_common)
