package audit

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"box/receipt"
	"box/sandbox/internal/monitor/peek"
	"box/sandbox/internal/plan"
)

// keptBytes is how much of a program's arguments a receipt holds. shownBytes is how much a question or a denial shows.
const keptBytes, shownBytes = 4 << 10, 400

// CheckExec returns the error for an exec, or 0. It may wait for the user.
func (a *Auditor) CheckExec(pid int, program peek.Operand, argv uint64) unix.Errno {
	path := program.Path(pid)
	file, runs := a.findProgram(path)
	if !runs {
		a.touch(path, Look)
		return 0
	}
	args, whole := peek.Arguments(pid, argv)
	if len(args) == 0 {
		args = []string{path}
	}
	line := oneLine(args)
	rules := a.Policy.Commands
	switch pattern, asks := rules.Judge([]string{args[0], path, file}, args[1:]); {
	case (!whole || path == "") && len(rules.Deny)+len(rules.Ask) > 0:
		a.deny("command", line+" (whose arguments box could not read)", "")
	case pattern != "" && !asks:
		a.deny("command", line, fmt.Sprintf("commands.deny without %q", pattern))
	case pattern != "" && !a.mayRun(line):
		a.deny("command", line, fmt.Sprintf("a yes on a terminal, or commands.ask without %q", pattern))
	default:
		a.record(args, whole)
		return 0
	}
	return unix.EPERM
}

// mayRun asks the user. After many refusals it stops asking, so that a command cannot pester them into a yes.
func (a *Auditor) mayRun(line string) bool {
	const maxRefusals = 50
	if a.refusals.Add(1) > maxRefusals || !a.Ask("let the command run `"+line+"`") {
		return false
	}
	a.refusals.Add(-1)
	return true
}

// findProgram resolves a program's links. runs is false if the exec will fail anyway, as most do in a search of PATH.
func (a *Auditor) findProgram(path string) (file string, runs bool) {
	fd, err := a.open(path)
	if err != nil {
		// A path through /proc/self may exist for the command and not for box, so it is assumed to run.
		isAbsent := errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EACCES)
		return path, !isAbsent || path == "" || plan.IsKernelPath(path) || strings.HasSuffix(path, " (deleted)")
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	file, _ = os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
	return file, unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Mode&0o111 != 0
}

// oneLine quotes arguments for a terminal, and marks where it cut them short.
func oneLine(args []string) string {
	var line strings.Builder
	for i, arg := range args {
		if line.Len()+len(arg) > shownBytes {
			fmt.Fprintf(&line, "%.40q… (and %d more arguments)", arg, len(args)-i-1)
			break
		}
		if quoted := strconv.Quote(arg); arg == "" || strings.Contains(arg, " ") || len(quoted) != len(arg)+2 {
			arg = quoted
		}
		line.WriteString(arg + " ")
	}
	return strings.TrimSpace(line.String())
}

func (a *Auditor) record(args []string, whole bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.report.ProcessesTotal++; !a.Policy.Audit || a.report.ProcessesTotal > receipt.MaxListed {
		return
	}
	process, left := receipt.Process{Truncated: !whole}, keptBytes
	for _, arg := range args {
		process.Command = append(process.Command, strings.Clone(arg[:min(len(arg), left)]))
		if left -= len(arg) + 1; left < 0 {
			process.Truncated = true
			break
		}
	}
	a.report.Processes = append(a.report.Processes, process)
}
