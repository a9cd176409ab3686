#!/usr/bin/env bash
# Prints the folder of a tool from pins.txt, after installing it into the user's cache if need be.
#
# Usage: install.sh NAME
set -euo pipefail

die() {
  printf '%s\n' "$@" >&2
  exit 1
}

find_installer() {
  type -P "${MAMBA_EXE:-micromamba}" || type -P mamba || type -P "${CONDA_EXE:-conda}"
}

name=${1:?usage: install.sh NAME}
pins=$(dirname "${BASH_SOURCE[0]}")/pins.txt
read -ra packages <<<"$(awk -v name="$name" '$1 == name { $1 = ""; print }' "$pins")"
((${#packages[@]})) || die "$pins has no tool named '$name'."

cache=${ALLSUM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/allsum}
prefix=$cache/$name-$(sha256sum <<<"${packages[*]}" | cut -c1-8)

# A conda prefix cannot be moved into place, so a stamp tells a whole one from an interrupted one.
if [[ ! -e $prefix/.installed ]]; then
  installer=$(find_installer) || die \
    "allsum needs $name (${packages[*]}) and found none that suits." \
    "Install it, or install micromamba, mamba or conda and it will be fetched without root." \
    "See docs/building.md."
  mkdir -p "$cache"
  exec 9>"$cache/lock"
  flock 9
  if [[ ! -e $prefix/.installed ]]; then
    echo "Installing ${packages[*]} into $prefix" >&2
    rm -rf "$prefix"
    "$installer" create --yes --quiet --prefix "$prefix" \
      --override-channels --channel conda-forge "${packages[@]}" >&2
    touch "$prefix/.installed"
  fi
fi
echo "$prefix"
