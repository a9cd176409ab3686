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
