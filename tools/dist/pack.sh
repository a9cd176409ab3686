#!/usr/bin/env bash
# Lays files out as an installation, and packs it. The same files give the same bytes.
#
# Usage: pack.sh ARCHIVE PATCHELF FILE...
set -euo pipefail

archive=$1 patchelf=$2
shift 2
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root=$stage/allsum

place_of() {
  case $1 in
  archive.BUILD) echo BUILD ;;
  *.h) echo "include/$1" ;;
  *.pc) echo "lib/pkgconfig/$1" ;;
  *.cmake) echo "lib/cmake/allsum/$1" ;;
  lib*) echo "lib/$1" ;;
  *) echo "bin/$1" ;;
  esac
}

for file; do
  install -D --mode=644 "$file" "$root/$(place_of "${file##*/}")"
done
chmod 755 "$root"/bin/* "$root"/lib/*.so*

# Bazel's search paths lead into its own folders.
for binary in "$root"/bin/allsum-* "$root"/lib/*.so*; do
  strip --strip-unneeded "$binary"
  "$patchelf" --remove-rpath "$binary"
done
for shim_end in "$root"/lib/liballsum_nccl*.so; do
  "$patchelf" --set-rpath "\$ORIGIN" "$shim_end"
done
ln -s liballsum.so.0 "$root/lib/liballsum.so"
touch "$root/REPO.bazel"

number=$(awk '$2 == "ALLSUM_VERSION" { print $3; exit }' "$root/include/allsum.h")
version=$((number / 10000)).$((number / 100 % 100)).$((number % 100))
sed -i "s/@VERSION@/$version/" "$root"/lib/pkgconfig/* "$root"/lib/cmake/allsum/*

tar --create --directory="$stage" --sort=name --mtime=2020-01-01T00:00Z --owner=0 --group=0 \
  --numeric-owner --mode=u+w,go-w,a+rX allsum | gzip --no-name --fast >"$archive"
