#!/usr/bin/env bash
# The benchmark's arithmetic, its reading of CSV files and its options, none of which needs a GPU.
#
# Usage: report_test.sh ALLSUM_BENCH END_OF_RUN
set -euo pipefail
source tools/expect.sh

bench=$PWD/$1 end_of_run=$PWD/$2
cd "$TEST_TMPDIR"
csv=times.csv more=more.csv

# expect TEXT OPTION... Any run of spaces in the output counts as one.
expect() {
  expect_status "${status_wanted:-0}" "$bench" "${@:2}"
  sed -i 's/  */ /g' output
  expect_output "$1"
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

# Later rows win. A file's name is never taken for an option or a command.
echo 'rmsnorm,flashinfer,2,256,4096,bf16,32,0,GPU' >'-a; b.csv'
expect "flashinfer 2 4.00 2.00 4.00 1.30 met" --report "$csv,-a; b.csv"

# As an editor on Windows saves it, and joined to itself.
{ printf '\xef\xbb\xbf' && sed 's/$/\r\n \r/' "$csv"; } >windows.csv
cat windows.csv windows.csv >joined.csv
diff <("$bench" --report joined.csv) <("$bench" --report "$csv")

"$bench" --report "$csv" 2>errors | head -0 || true
diff errors /dev/null

expect_status 0 "$end_of_run"
expect_output "3.00 nccl"
expect_status 0 env PATH=/nowhere "$end_of_run"
expect_output "The tables need python3"
expect_output "all_reduce,nccl,2,1,512,bf16,6.000,0.500,GPU"

status_wanted=1
for edit in s/7/{fast,nan,inf,0,-7,}/ s/512/{0,1.5}/ s/0/-1/ s/bf16/int8/ s/all/no/ s/,GPU// s/U/U,/; do
  { cat "$csv" && sed "$edit" <<<all_reduce,nccl,2,1,512,bf16,7,0,GPU; } >bad.csv
  expect "bad.csv:9: expected op,impl" --report bad.csv
done
echo gpu,stack,tp,bytes,us >foreign.csv
expect "foreign.csv:1: expected op,impl" --report foreign.csv
expect ":1: expected op,impl" --report "$end_of_run"
expect "no results" --report /dev/null
expect "None of these contenders can run these ops" -v --op collectives --impl vllm,floor

status_wanted=2
expect "--report cannot read missing.csv" --report missing.csv
expect "--ranks takes whole numbers from 1 to 16, not '17'" --ranks 2,17
expect "--dtype takes fp16, bf16, fp32, not 'int8'" --dtype int8
expect "--hidden up to 32768, not 40000" --hidden 40000
expect "--op moe_dense takes --hidden up to 32768" --op collectives,moe_dense --hidden 40000
expect "barrier, fusions, collectives, not 'sum'" --op fusions,sum

# report.py knows every op that the refusal has just listed.
sed 's/--op takes //; s/, fusions.*//; s/, /\n/g' output | sed 's/$/,allsum,2,1,8,bf16,1,0,GPU/' >ops.csv
status_wanted=0 expect "barrier, bf16, 2 ranks" --report ops.csv
