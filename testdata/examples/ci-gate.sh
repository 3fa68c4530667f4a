#!/bin/sh
# Run a command in a box, and pass only if it succeeded, hit no limit, was refused
# nothing and touched no protected path.
# usage: ci-gate.sh CMD [ARG...]
set -u
receipt=${RECEIPT:-$(mktemp)}
rm -f "$receipt"
box run --changes discard --timeout 10m --receipt "$receipt" -- "$@"

problems=$(jq -r '
	(select(.exit_code != 0 or .limit != null) | .message),
	(.denied[] | "denied \(.kind) \(.target | @json)"),
	(.changes.files[] | select(.protected) | "changed the protected path \(.path | @json)")' "$receipt") || exit 1
[ -z "$problems" ] || {
	printf '%s\n' "$problems" >&2
	exit 1
}
