#!/bin/sh
# Prepare a box once, try ten fixes in ten forks at the same time, and apply the one that passes.
box create prepared
box run -q --in prepared -- sh -c 'echo "EXPECTED = 42" >generated.py'

tries=$(seq -f try%g 10)
# shellcheck disable=SC2086 # the list is split on purpose
box fork prepared $tries
passed=$(
	for n in $(seq 10); do
		{
			box run -q --in "try$n" -- sed -i "s/FACTOR = .*/FACTOR = $n/" calc.py &&
				box run -q --in "try$n" -- python3 -Bc 'import calc, generated; assert 6 * calc.FACTOR == generated.EXPECTED' &&
				echo "$n"
		} 2>/dev/null &
	done
	wait
)
echo "fix $passed passed"
box apply "try$passed"
# shellcheck disable=SC2086
box rm prepared $tries
