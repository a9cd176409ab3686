"""The native library is tied to no version of PyTorch, Python or libstdc++."""

import re
import subprocess
import unittest
from pathlib import Path

import torch
from allsum._library import native


class Imports(unittest.TestCase):
    def test_only_stable_functions_of_pytorch_are_imported(self):
        """CI has the oldest supported PyTorch, so its headers declare all that may be used."""
        headers = Path(torch.__file__).parent / "include/torch/csrc"
        shims = (headers / name / "c/shim.h" for name in ("stable", "inductor/aoti_torch"))
        stable = {name for shim in shims for name in re.findall(r"(\w+)\(", shim.read_text())}
        symbols = subprocess.check_output(["nm", "-D", "-u", native._name], text=True).split()[1::2]
        others = re.compile(r"allsum_|_ITM_|__gmon_start__|__cxa_pure_virtual|.*@(GLIBC|GCC)_")
        imported = {symbol for symbol in symbols if not others.match(symbol)}
        self.assertIn("torch_library_impl", imported)
        self.assertEqual(imported - stable, set())

    def test_the_cuda_stream_is_found_if_pytorch_has_cuda(self):
        found = hasattr(native, "aoti_torch_get_current_cuda_stream")
        self.assertEqual(found, torch.version.cuda is not None)
