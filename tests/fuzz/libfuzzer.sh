#!/usr/bin/env bash
# Fuzzes a parser with clang's libFuzzer, under AddressSanitizer and UndefinedBehaviorSanitizer.
# The corpus and any failing input stay in out/fuzz/PARSER.
#
# Usage: libfuzzer.sh profile|rendezvous [SECONDS]
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

die() {
  echo "libfuzzer.sh: $*" >&2
  exit 2
}

parser=${1-} seconds=${2-60}
[[ $parser && -d tests/fuzz/seeds/$parser && $seconds =~ ^[1-9][0-9]*$ ]] ||
  die "usage: libfuzzer.sh profile|rendezvous [SECONDS]"
clang=$(type -P clang) || die "clang is not on PATH"

folder=$PWD/out/fuzz/$parser
mkdir -p "$folder/corpus"
./bazelw run --config=asan --repo_env=CC="$clang" --copt=-fsanitize=fuzzer-no-link \
  "//tests/fuzz:${parser}_libfuzzer" -- -max_total_time="$seconds" -artifact_prefix="$folder/" \
  "$folder/corpus" "$PWD/tests/fuzz/seeds/$parser"
