#!/usr/bin/env bash
# Builds targets and copies them into a folder that runs on a GPU host with no Bazel.
#
# Usage: bundle.sh DIR [BAZEL_OPTION...] TARGET...
set -euo pipefail

# The host's own copies of these must be the ones that load.
host_libraries='^(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|cuda|nccl))\.so'

die() {
  echo "bundle.sh: $*" >&2
  exit 1
}

# Lists "soname path" for the libraries that a binary needs and a host may lack.
libraries_of() {
  ldd "$1" | awk '$2 == "=>" { print $1, $3 }' | grep -Ev "$host_libraries" || true
}

copy_binary() {
  install -D "$1" "$2"
  strip --strip-unneeded "$2"
  "$patchelf" --set-rpath "\$ORIGIN/lib:\$ORIGIN" "$2"
}

(($# >= 2)) || die "usage: bundle.sh DIR [BAZEL_OPTION...] TARGET..."
bundle=$(realpath -m "$1")
shift
cd "$(dirname "${BASH_SOURCE[0]}")/.."

options=(--//:cuda_archs=all) targets=() # the host's GPUs need not be this machine's
for argument; do
  if [[ $argument == -* ]]; then options+=("$argument"); else targets+=("$argument"); fi
done

patchelf=$(tools/bazel/install.sh patchelf)/bin/patchelf
./bazelw build "${options[@]}" "${targets[@]}"
files=$(./bazelw cquery "${options[@]}" --output=files "config(set(${targets[*]}), target)")
clashes=$(sort -u <<<"$files" | sed 's|.*/||' | sort | uniq -d)
[[ -z $clashes ]] || die "more than one file would be named: $clashes"

install -D tools/mps.sh "$bundle/mps.sh"
for file in $files; do
  copy=$bundle/${file##*/}
  if [[ $(head -c4 "$file" | tr -d '\0') != $'\x7fELF' ]]; then
    install "$file" "$copy"
    continue
  fi
  copy_binary "$file" "$copy"
  while read -r soname library; do
    [[ -e $library ]] || die "$file needs $soname, which was not found"
    copy_binary "$library" "$bundle/lib/$soname"
  done < <(libraries_of "$file")
done
[[ ! -e $bundle/allsum_bench ]] || install bench/report.py "$bundle"
du -sh "$bundle"
