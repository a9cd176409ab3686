#!/usr/bin/env bash
# Prints a Python that has the pinned PyTorch, after installing it into the user's cache if need be.
# With --engines, prints a folder for its PYTHONPATH instead, with as much of vLLM and SGLang as the
# plugins' tests import.
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}")

# The package index's build, which also runs without a GPU. conda-forge has none of this version.
packages=(torch==2.11.0 numpy==2.5.2 setuptools==81.0.0 pip)

prefix=$("$here/../tools/bazel/install.sh" python)
environment=$prefix/torch-$(sha256sum <<<"${packages[*]}" | cut -c1-8)
engines=$environment/engines-$(sha256sum <"$here/tests/engines.txt" | cut -c1-8)

install() { "$prefix/bin/uv" pip install --quiet --no-cache --python "$environment/bin/python" "$@"; }

if [[ ! -e $environment/.installed ]]; then
  echo "Installing ${packages[*]} into $environment" >&2
  "$prefix/bin/python" -m venv --clear --without-pip "$environment"
  install "${packages[@]}"
  touch "$environment/.installed"
fi
if [[ ${1:-} != --engines ]]; then
  echo "$environment/bin/python"
  exit
fi
if [[ ! -e $engines/.installed ]]; then
  echo "Installing vLLM and SGLang into $engines" >&2
  install --no-deps --target "$engines" --requirements "$here/tests/engines.txt"
  touch "$engines/.installed"
fi
echo "$engines"
