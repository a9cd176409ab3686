# shellcheck shell=bash
# Assertions for shell tests. A command's output goes to the file `output` in the working folder.

fail() {
  echo "line ${BASH_LINENO[-2]}: $*" >&2
  exit 1
}

expect_status() {
  local status=0
  "${@:2}" >output 2>&1 || status=$?
  ((status == $1)) || fail "expected status $1, got $status: $(cat output)"
}

expect_output() {
  grep -qF -- "$1" output || fail "expected '$1' in: $(cat output)"
}

# Says that a part of the test cannot run here. Under Bazel the script then counts as one case for
# what it did check, and a skipped one for each such part.
skip() {
  local part
  echo "Skipped $1: $2."
  [[ ${XML_OUTPUT_FILE-} ]] || return 0
  skipped_parts+=("$1")
  {
    echo "<testsuites><testsuite name=\"${0##*/}\"><testcase name=\"the rest\"/>"
    for part in "${skipped_parts[@]}"; do echo "<testcase name=\"$part\"><skipped/></testcase>"; done
    echo '</testsuite></testsuites>'
  } >"$XML_OUTPUT_FILE"
}
