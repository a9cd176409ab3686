#!/usr/bin/env bash
# The benchmark's arithmetic and refusals, which need no GPU.
set -euo pipefail
bench=$1
csv=$TEST_TMPDIR/times.csv

expect() {
  local output
  output=$("$bench" "${@:2}" 2>&1 | tr -s ' ') || true
  [[ $output == *"$1"* ]] || {
    echo "expected '$1' in: $output"
    exit 1
  }
}

cat >"$csv" <<END
op,impl,ranks,tokens,hidden,dtype,us,spread_us,gpu
rmsnorm,allsum,2,1,4096,bf16,2,0,GPU
rmsnorm,allsum_zero_copy,2,1,4096,bf16,1,0,GPU
rmsnorm,flashinfer,2,1,4096,bf16,8,0,GPU
rmsnorm,vllm,2,1,4096,bf16,3,0,GPU
rmsnorm,allsum,2,256,4096,bf16,8,0,GPU
rmsnorm,allsum_one_shot_push,2,256,4096,bf16,4,0,GPU
rmsnorm,flashinfer,2,256,4096,bf16,8,0,GPU
END

expect "4096 256 8.00 - 8.00 - 4.00 262.1 1.00 flashinfer" --report "$csv"
# The mean of 4 and 1 meets its goal, but the worst shape does not.
expect "flashinfer 2 2.00 2.00 1.00 1.30 MISSED" --report "$csv"
# Zero copy counts against vLLM's registered buffers alone: 3 and 1 with it, 1.5 and 1 without.
expect "the fastest peer 2 1.73 1.70 1.00 - met 1.22 1.00" --report "$csv"
expect "its best forced setting 1 0.50" --report "$csv"

echo "rmsnorm,allsum,2,1,4096,bf16,fast,0,GPU" >>"$csv"
expect "times.csv:9: expected op,impl" --report "$csv"
expect "--ranks takes whole numbers from 1 to 16, not '17'" --ranks 2,17
expect "--dtype takes fp16, bf16, fp32, not 'int8'" --dtype int8
expect "--hidden up to 32768, not 40000" --hidden 40000
