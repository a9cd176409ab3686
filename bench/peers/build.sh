#!/usr/bin/env bash
# Builds the benchmark's peer plugins from their makers' wheels, which it keeps in the user's cache.
# Needs pip, unzip and the CUDA compiler. By default the plugins go where allsum_bench looks.
#
# Usage: build.sh [--arch 90] [--out DIR] [flashinfer] [vllm] [sglang]
set -euo pipefail

flashinfer_wheel=flashinfer-python==0.7.8.post1
sglang_wheel=sglang==1.0.1
tvm_ffi_wheel=apache-tvm-ffi==0.1.16

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
cache=${ALLSUM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/allsum}

die() {
  echo "build.sh: $*" >&2
  exit 1
}

# Prints the folder that holds the wheel's files matching the patterns. Only headers are used, so the
# wheel's platform need not be this machine's.
unpack() {
  local folder=$cache/wheels/${1/==/-}
  if [[ ! -e $folder/.unpacked ]]; then
    python3 -m pip download --quiet --disable-pip-version-check --no-deps --only-binary=:all: \
      --python-version 3.12 --platform=manylinux_2_{28,34}_x86_64 --dest "$folder" "$1" >&2 &&
      unzip -qo "$folder"/*.whl "${@:2}" -d "$folder" || return
    rm "$folder"/*.whl
    touch "$folder/.unpacked"
  fi
  echo "$folder"
}

find_nvcc() {
  if [[ ${CUDA_HOME:-} ]]; then
    echo "$CUDA_HOME/bin/nvcc"
  else
    type -P nvcc || echo "$("$root/tools/bazel/install.sh" cuda)/bin/nvcc"
  fi
}

compile() {
  echo "Building $out/$1.so for sm_$arch"
  "$(find_nvcc)" -std=c++20 -O3 -DNDEBUG --expt-relaxed-constexpr --disable-warnings \
    "-gencode=arch=compute_$arch,code=sm_$arch" --shared --cudart=static \
    -Xcompiler=-fPIC,-fvisibility=hidden,-ffunction-sections \
    -Xlinker=--gc-sections,--no-undefined,--strip-all,--exclude-libs=ALL \
    -I"$root" -I"$root/include" "${@:2}" "$root/bench/peers/$1.cu" -o "$out/$1.so"
}

# Each is compiled with its own project's options.
build_from_flashinfer() {
  local data
  data=$(unpack $flashinfer_wheel 'flashinfer/data/include/*' 'flashinfer/data/spdlog/*') || return
  data+=/flashinfer/data
  compile "$1" -use_fast_math -I"$data/include" -I"$data/spdlog/include"
}

build_sglang() {
  local jit ffi
  jit=$(unpack $sglang_wheel 'sglang/kernels/jit/*')/sglang/kernels/jit || return
  ffi=$(unpack $tvm_ffi_wheel 'tvm_ffi/include/*')/tvm_ffi || return
  compile sglang "-DSGL_CUDA_ARCH=${arch}0" -I"$jit/include" -I"$jit/csrc" -I"$ffi/include"
}

arch=90 out=$cache/peers peers=()
while (($#)); do
  case $1 in
    --arch) arch=${2:?--arch needs a number} && shift ;;
    --out) out=${2:?--out needs a folder} && shift ;;
    flashinfer | vllm | sglang) peers+=("$1") ;;
    *) die "unknown argument '$1'. Usage: build.sh [--arch 90] [--out DIR] [flashinfer] [vllm] [sglang]" ;;
  esac
  shift
done
[[ $arch =~ ^[0-9]+$ ]] || die "--arch takes a number such as 90, not '$arch'"
((${#peers[@]})) || peers=(flashinfer vllm sglang)

mkdir -p "$out"
failed=()
for peer in "${peers[@]}"; do
  if [[ $peer == sglang ]]; then build_sglang; else build_from_flashinfer "$peer"; fi || failed+=("$peer")
done
((${#failed[@]} == 0)) || die "could not build: ${failed[*]}"
