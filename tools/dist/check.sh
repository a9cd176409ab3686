#!/usr/bin/env bash
# Builds and runs the programs of examples/consumer outside the checkout, from the archive of //:dist.
# Needs git, pkg-config and CMake.
#
# Usage: check.sh [BAZEL_OPTION...]
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
checkout=$PWD
# shellcheck source=tools/expect.sh
source tools/expect.sh

./bazelw build --noshow_progress "$@" //:dist
scratch=$(mktemp -d)
prefix=$scratch/allsum

bazel() { "$checkout/bazelw" --output_base="$scratch/output" "$@"; }

clean_up() {
  if [[ -d $scratch/output ]]; then (cd "$scratch/consumer" && bazel shutdown); fi
  chmod -R u+w "$scratch"
  rm -rf "$scratch"
}
trap clean_up EXIT

expect_greeting() {
  expect_status 0 "$1"
  expect_output "from $2: "
}

check_layout() {
  local file
  ! readelf --dynamic "$prefix"/bin/allsum-* "$prefix"/lib/*.so | grep PATH | grep -vF "[\$ORIGIN]" ||
    fail "the search paths above lead out of the archive"
  for file in "$prefix"/bin/allsum-*; do
    expect_status 0 "$file" --help
    expect_output Usage
  done
  expect_status 0 ldd "$prefix/lib/liballsum_nccl_preload.so"
  expect_output "$prefix/lib/liballsum.so.0"
}

check_pkg_config() {
  local flags libraries strict=(-Wall -Wextra -pedantic -Werror)
  export PKG_CONFIG_PATH=$prefix/lib/pkgconfig
  expect_status 0 pkg-config --atleast-version=0.1 allsum
  read -ra flags < <(pkg-config --cflags allsum)
  read -ra libraries < <(pkg-config --libs allsum)
  expect_status 0 c++ -std=c++11 "${strict[@]}" "${flags[@]}" hello.cc "${libraries[@]}" -o shared
  LD_LIBRARY_PATH=$prefix/lib expect_greeting ./shared C++
  read -ra libraries < <(pkg-config --static --libs allsum | sed 's/-lallsum/-l:liballsum.a/')
  expect_status 0 cc -std=c11 "${strict[@]}" "${flags[@]}" hello.c "${libraries[@]}" -o static
  expect_greeting ./static C
}

check_cmake() {
  expect_status 0 cmake -S . -B build -DCMAKE_PREFIX_PATH="$prefix"
  expect_status 0 cmake --build build
  expect_greeting build/hello_c C
  expect_greeting build/hello_cc C++
  mkdir newer
  sed 's/allsum 0.1/allsum 0.99/' CMakeLists.txt >newer/CMakeLists.txt
  expect_status 1 cmake -S newer -B newer/build -DCMAKE_PREFIX_PATH="$prefix"
  expect_output 'requested version "0.99"'
}

# Bazel 7 would download its rules, so the consumer borrows the checkout's stand-ins.
write_workspace() {
  local repository=$1 rules
  cat <<END
load("@bazel_tools//tools/build_defs/repo:git.bzl", "git_repository")
git_repository(
    name = "allsum",
    remote = "file://$repository",
    commit = "$(git -C "$repository" rev-parse HEAD)",
)
END
  for rules in "$checkout"/tools/bazel/offline/*; do
    echo "local_repository(name = \"${rules##*/}\", path = \"$rules\")"
  done
}

check_bazel_from_archive() {
  git -C "$prefix" init --quiet
  git -C "$prefix" add .
  git -C "$prefix" -c user.name=check -c user.email=check@localhost commit --quiet --message=allsum
  cp consumer.BUILD BUILD
  # The sandbox would hide a cache of tools that lies in /tmp.
  echo 'common --noenable_bzlmod --noincompatible_sandbox_hermetic_tmp' >.bazelrc
  write_workspace "$prefix" >WORKSPACE
  expect_status 0 bazel build //:all
  expect_greeting bazel-bin/hello_c C
  expect_greeting bazel-bin/hello_cc C++
}

# The latest commit. All the kernels would take minutes, so one stands for them and nothing is run.
check_bazel_from_source() {
  write_workspace "$checkout" >WORKSPACE
  cat >>WORKSPACE <<END
load("@allsum//tools/bazel:repositories.bzl", "allsum_repositories")
allsum_repositories()
END
  expect_status 0 bazel build --@allsum//:cuda_archs=90 \
    @allsum//csrc/call @allsum//csrc/base:libcuda @allsum//csrc/kernels:allsum_image_probe
  expect_status 0 bazel build --nobuild //:all
}

tar --extract --file=bazel-bin/tools/dist/allsum.tar.gz --directory="$scratch"
cp -r examples/consumer "$scratch"
cd "$scratch/consumer"
for check in layout pkg_config cmake bazel_from_archive bazel_from_source; do
  "check_$check"
  echo "$check: passed after $SECONDS s"
done
