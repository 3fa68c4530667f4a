# Runs cells in one shell. kernel.go describes what it reads and writes.
exec {box_cells}<&0 {box_out}>&1 {box_err}>&2 </dev/null
box_mark=$1
shift

while box_variables=(); do
	trap : INT
	while IFS= read -r -d '' -u "$box_cells" box_code && [ -n "$box_code" ]; do
		box_variables+=("$box_code")
	done
	IFS= read -r -d '' -u "$box_cells" box_code || exit 0
	box_restore=
	for box_variable in "${box_variables[@]}"; do
		box_name=${box_variable%%=*}
		[[ $box_name =~ ^[A-Za-z_][A-Za-z0-9_]*$ ]] || continue
		box_restore+="$(declare -p "$box_name" 2>/dev/null || echo "unset $box_name")"$'\n'
		export "${box_variable?}"
	done
	# A sourced file, unlike a function, leaves what the cell declares global, and can be left at an interrupt.
	trap 'trap : INT; return 130 2>/dev/null' INT
	# shellcheck disable=SC1090 # it is the cell
	. <(printf '%s\n' "$box_code")
	box_status=$?
	trap : INT
	eval "$box_restore"
	if [ "$box_status" != 0 ]; then
		printf '%s{"type":"error","name":"ExitCode","value":"%d","traceback":""}\n' "$box_mark" "$box_status" >&"$box_out"
	fi
	echo "$box_mark" >&"$box_out"
	echo "$box_mark" >&"$box_err"
done
