#!/bin/sh
# usage: launch.sh RANKS COMMAND...
# Runs ranks that communicate through a shared folder, and fails if any of them fails.
export KBAY_TEST_RANKS="$1"
shift
KBAY_TEST_FOLDER=$(mktemp -d) || exit 1
export KBAY_TEST_FOLDER
trap 'rm -rf "$KBAY_TEST_FOLDER"' EXIT
processes=
for rank in $(seq 0 $((KBAY_TEST_RANKS - 1))); do
  KBAY_TEST_RANK=$rank "$@" &
  processes="$processes $!"
done
status=0
for process in $processes; do wait "$process" || status=1; done
exit $status
