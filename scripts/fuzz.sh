#!/bin/sh
# Usage: fuzz.sh TIME
# Runs every fuzz target for that long, in turn, since go test takes only one at a time.
set -eu

targets=$(git grep --only-matching '^func Fuzz[A-Za-z0-9_]*' -- '*_test.go' | sed 's/:func /:/')
[ -n "$targets" ] || {
	echo "There is no fuzz target." >&2
	exit 1
}
for target in $targets; do
	echo "$target"
	go test -short -run '^$' -fuzz "^${target#*:}\$" -fuzztime "$1" "./$(dirname "${target%:*}")"
done
