#!/usr/bin/env bash
# Checks one property of the shared library.
#
# Usage: library_test.sh CHECK LIBRARY [ARGUMENT]
set -euo pipefail
export LC_ALL=C

library=$2

die() {
  echo "$library: $*" >&2
  exit 1
}

dynamic_entries() {
  readelf --dynamic "$library" | sed -n "s/.*($1).*\[\(.*\)\]/\1/p"
}

check_exports() {
  local header=$1 declared exported
  declared=$(grep -oP '^\w[^(]*\b\Kallsum_\w+(?=\()' "$header" | sort)
  # The symbols of type A are the versions' own names.
  exported=$(nm --dynamic --defined-only "$library" | awk '$2 != "A" { print $3 }')
  ! grep -v @ALLSUM_ <<<"$exported" || die "the symbols above have no version"
  diff <(echo "$declared") <(cut -d@ -f1 <<<"$exported" | sort -u) ||
    die "the header (<) and the exports (>) differ; see tools/bazel/exports.map"
}

check_dependencies() {
  local needed
  [[ $(dynamic_entries SONAME) == "${library##*/}" ]] || die "its soname is not its name"
  needed=$(dynamic_entries NEEDED)
  # Before 2.34, glibc kept some of its calls in libdl, libpthread and librt.
  ! grep -Ev '^(ld-linux.*|lib(c|dl|pthread|rt|numa))\.so' <<<"$needed" ||
    die "it needs the libraries above, beyond libc and libnuma"
}

check_architectures() {
  local cuobjdump=$1 contents images kind
  contents=$("$cuobjdump" --list-elf --list-ptx "$library")
  images=$(grep -c '\.sm_90\.ptx$' <<<"$contents") || die "it holds no PTX"
  for kind in sm_{80,90,100,120}.cubin; do
    [[ $(grep -c "\.$kind$" <<<"$contents") == "$images" ]] || die "an image has no $kind"
  done
}

check_size() {
  local limit=25000000 bytes
  bytes=$(stat --dereference --format=%s "$library")
  ((bytes < limit)) || die "it has $bytes bytes; the limit is $limit"
}

"check_$1" "${@:3}"
