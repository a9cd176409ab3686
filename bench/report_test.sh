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

more=$TEST_TMPDIR/more.csv
cat >"$more" <<END
rmsnorm_fp8,allsum,2,1,4096,bf16,2,0,GPU
rmsnorm_fp8,allsum_unfused,2,1,4096,bf16,3,0,GPU
rmsnorm_fp8,flashinfer,2,1,4096,bf16,5,0,GPU
rmsnorm_nvfp4,allsum,2,1,4096,bf16,4,0,GPU
rmsnorm_nvfp4,allsum_unfused,2,1,4096,bf16,3,0,GPU
rmsnorm_fp8,allsum,8,2048,4096,bf16,300,0,GPU
rmsnorm_sharded_fp8,allsum,8,2048,4096,bf16,200,0,GPU
rmsnorm_fp8,allsum,4,2048,4096,bf16,100,0,GPU
rmsnorm_sharded_fp8,allsum,4,2048,4096,bf16,100,0,GPU
all_gather,allsum,4,256,512,bf16,2,0,GPU
all_gather,nccl,4,256,512,bf16,6,0,GPU
all_gather,allsum,4,257,512,bf16,10,0,GPU
all_gather,nccl,4,257,512,bf16,9,0,GPU
all_reduce,allsum,2,1,512,bf16,1,0,GPU
all_reduce,nccl,2,1,512,bf16,7,0,GPU
all_reduce,allsum,2,1,512,bf16,5,0,GPU through host memory
all_reduce,nccl,2,1,512,bf16,8,0,GPU through host memory
all_reduce_fp8_wire,allsum,2,1,512,bf16,4,0,GPU through host memory
END

# A fusion must beat the separate kernel only where FlashInfer has none.
expect "rmsnorm_fp8, 1-256 tokens flashinfer 1 2.50 2.00 2.50 - met" --report "$more"
expect "rmsnorm_fp8, 1-256 tokens allsum_unfused 1 1.50 - 1.50 - 1.50" --report "$more"
expect "rmsnorm_nvfp4, 1-256 tokens allsum_unfused 1 0.75 1.00 0.75 - MISSED" --report "$more"
expect "sharded_fp8, 2048 tokens, 8 ranks its baseline 1 1.50 1.30 1.50 - met" --report "$more"
expect "512 256 2.00 6.00 98.3 3.00 nccl" --report "$more"
expect "all_gather, to 256 KiB nccl 1 3.00 2.00 3.00 - met" --report "$more"
expect "all_gather, any size nccl 2 1.64 - 0.90 0.95 MISSED" --report "$more"
# Rows through host memory neither replace the others nor count with them.
expect "Any shape the fastest peer 1 7.00" --report "$more"
expect "Host memory, all_reduce to 256 KiB nccl 1 1.60 1.50 1.60 - met" --report "$more"
expect "Host memory, all_reduce_fp8_wire its baseline 1 1.25" --report "$more"

echo "rmsnorm,allsum,2,1,4096,bf16,fast,0,GPU" >>"$csv"
expect "times.csv:9: expected op,impl" --report "$csv"
expect "--ranks takes whole numbers from 1 to 16, not '17'" --ranks 2,17
expect "--dtype takes fp16, bf16, fp32, not 'int8'" --dtype int8
expect "--hidden up to 32768, not 40000" --hidden 40000
expect "--op moe_dense takes --hidden up to 32768" --op collectives,moe_dense --hidden 40000
expect "barrier, fusions, collectives, not 'sum'" --op fusions,sum
expect "None of these contenders can run these ops" --op collectives --impl vllm,floor
