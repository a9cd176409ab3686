"""Has Bazel build the wheel's two libraries. ALLSUM_BAZEL_OPTIONS is passed on to it."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py


class BuildWithLibraries(build_py):
    def run(self) -> None:
        super().run()
        options = shlex.split(os.environ.get("ALLSUM_BAZEL_OPTIONS", ""))
        package = Path(self.get_package_dir("allsum") if self.editable_mode else self.build_lib)
        if not self.editable_mode:
            package /= "allsum"
        with tempfile.TemporaryDirectory() as bundle:
            command = ["tools/bundle.sh", bundle, *options, "//python:liballsum_torch.so"]
            subprocess.run(command, check=True)
            for library in ("liballsum_torch.so", "lib/liballsum.so.0"):
                self.copy_file(str(Path(bundle, library)), str(package / Path(library).name))


class NativeDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):
    """The libraries use nothing of Python's, so only the platform matters."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    distclass=NativeDistribution,
    cmdclass={"build_py": BuildWithLibraries, "bdist_wheel": WheelForAnyPython},
)
