#!/bin/sh
# An episode: build a task's image, try ten patches in ten forks, and grade what each
# changed in a clean fork, with tests that the attempt never had.
# usage: episode.sh [BASE IMAGE]    It leaves each attempt's diff, log and receipt in ./results.
set -eu
here=$(dirname "$0")
task=task-$$
mkdir -p results

box build -q -t leap-year --build-arg BASE="${1:-python:3.12}" "$here/task" >/dev/null
# With a time to live, no box is left behind even if this script is killed.
box create "$task" --image leap-year --image-workspace /testbed --ttl 1h >/dev/null
box snapshot "$task" clean >/dev/null

# propose stands in for a model. It prints a patch that gives is_leap another expression.
propose() {
	printf '%s\n' '--- a/dates.py' '+++ b/dates.py' '@@ -1,2 +1,2 @@' ' def is_leap(year):' '-    return year % 4 == 0' "+    return $1"
}

# check BOX ARG... prints pass or fail. Only a command that exited with 0 passes, so a timeout fails.
check() {
	if box run -q --in "$@" >&2; then echo pass; else echo fail; fi
}

episode() {
	try=$task-try$1 grade=$task-grade$1
	box fork "$task@clean" "$try" "$grade" --memory 512MB --timeout 15s --ttl 10m >/dev/null

	propose "$2" | box run -q --in "$try" -- git apply
	own=$(check "$try" -- python3 test_dates.py)
	box diff "$try" --since clean >"results/$1.diff"

	# Only the diff crosses over. Whatever else the attempt did stays in its own box.
	box cp "results/$1.diff" "$grade:/tmp/attempt.diff"
	box run -q --in "$grade" -- git apply /tmp/attempt.diff
	box cp "$here/hidden" "$grade:/tests"
	hidden=$(check "$grade" --receipt "results/$1.json" -e PYTHONPATH=/testbed -- python3 /tests/test_centuries.py)

	echo "attempt $1: own tests $own, hidden tests $hidden"
	box rm "$try" "$grade" >/dev/null
}

n=0 running=
while read -r expression; do
	n=$((n + 1))
	episode $n "$expression" >"results/$n.txt" 2>"results/$n.log" &
	running="$running $!"
done <<'END'
year % 4 == 0 and year % 100 != 0
year % 4 == 0 and year != 1900
year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
year % 400 == 0
year == 2024
year % 4 = 0
bool(open("/tests/test_centuries.py").read())
__import__("calendar").isleap(year)
__import__("time").sleep(3600)
open("test_dates.py", "w").close() or year > 2000
END
for pid in $running; do
	wait "$pid" || { echo "an episode broke off; see results/*.log" >&2; exit 1; }
done
seq -f results/%g.txt $n | xargs cat
box rm "$task" >/dev/null
