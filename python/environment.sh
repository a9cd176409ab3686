#!/usr/bin/env bash
# Prints a Python that has the pinned PyTorch, after installing it into the user's cache if need be.
set -euo pipefail

# The package index's build, which also runs without a GPU. conda-forge has none of this version.
packages=(torch==2.11.0 numpy==2.5.2 setuptools==81.0.0 pip)

prefix=$("$(dirname "${BASH_SOURCE[0]}")/../tools/bazel/install.sh" python)
environment=$prefix/torch-$(sha256sum <<<"${packages[*]}" | cut -c1-8)
if [[ ! -e $environment/.installed ]]; then
  echo "Installing ${packages[*]} into $environment" >&2
  "$prefix/bin/python" -m venv --clear --without-pip "$environment"
  "$prefix/bin/uv" pip install --quiet --no-cache --python "$environment/bin/python" "${packages[@]}"
  touch "$environment/.installed"
fi
echo "$environment/bin/python"
