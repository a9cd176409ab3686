"""Loaded by Bazel's own packages, and never built."""

def bzl_library(name, **_kwargs):
    native.filegroup(name = name)
