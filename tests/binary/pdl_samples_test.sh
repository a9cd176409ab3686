#!/usr/bin/env bash
# Proves that pdl_order.py rejects the bad samples and no others.
#
# Usage: pdl_samples_test.sh PDL_ORDER CUOBJDUMP FATBIN SOURCE
set -euo pipefail

if findings=$("$1" "$2" "$3" 2>&1); then
  echo "the check accepted every sample" >&2
  exit 1
fi
echo "$findings"
diff <(grep -oP '^SAMPLE \Kbad_\w+' "$4" | sort) <(cut -d: -f1 <<<"$findings" | sort -u)
