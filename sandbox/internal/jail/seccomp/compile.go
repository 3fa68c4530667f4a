package seccomp

import (
	"fmt"
	"io"
	"os"
	"slices"

	seccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"

	"box/policy"
)

// Compile returns the BPF program for the built-in profile with the policy's
// changes. Whatever it does not allow goes to the listener, other ABIs included.
//
// assist is false where box cannot have a listener (see CanListen). The assisted calls are then simply allowed.
func Compile(p *policy.Policy, assist bool) ([]byte, error) {
	return compile(seccomp.ActNotify, seccomp.ActNotify, rules(p, assist)) // guard: the filter; no other ABI
}

// CompileForGuest returns the same profile for a guest kernel. That has no listener, so the filter returns the errors itself.
func CompileForGuest(p *policy.Policy) ([]byte, error) {
	// The guest kernel implements sockets itself, and programs need its own error for a family that it lacks.
	p = p.Clone()
	p.Syscalls.Allow = append(p.Syscalls.Allow, "socket", "socketpair")
	return compileUnheard(p)
}

// compileUnheard returns the profile for a kernel on which box has no listener.
func compileUnheard(p *policy.Policy) ([]byte, error) {
	denied := slices.DeleteFunc(namesIn(refused), func(name string) bool { return slices.Contains(p.Syscalls.Allow, name) })
	all := slices.Concat(rules(p, false), rulesFor(failWith(unix.EPERM), slices.Concat(p.Syscalls.Deny, denied)))
	return compile(failWith(unix.ENOSYS), failWith(unix.ENOSYS), all) // guard: the filter under gVisor
}

// CompileForKernel returns a program that sends the assisted calls to the listener, and allows the rest.
// It is for the host processes of a guest kernel, such as runsc, which load filters of their own.
func CompileForKernel(assist bool) ([]byte, error) {
	var all []rule
	if assist {
		all = rulesFor(seccomp.ActNotify, namesIn(assisted))
	}
	return compile(seccomp.ActAllow, failWith(unix.ENOSYS), all)
}

func failWith(errno unix.Errno) seccomp.ScmpAction {
	return seccomp.ActErrno.SetReturnCode(int16(errno))
}

func compile(otherwise, otherABI seccomp.ScmpAction, all []rule) ([]byte, error) {
	program, err := seccomp.NewFilter(otherwise)
	if err != nil {
		return nil, fmt.Errorf("seccomp with notifications is not available: %w", err)
	}
	defer program.Release()
	arch, _ := seccomp.GetNativeArch() // one that the bindings lack gets no ranges
	return assemble(program, arch, otherwise, otherABI, all)
}

// assemble fills an empty filter, whose default action is otherwise, and exports it.
func assemble(program *seccomp.ScmpFilter, arch seccomp.ScmpArch, otherwise, otherABI seccomp.ScmpAction, all []rule) ([]byte, error) {
	if err := program.SetBadArchAction(otherABI); err != nil {
		return nil, fmt.Errorf("refuse other ABIs: %w", err)
	}
	// The kernel runs the filter on every call number when it loads it, so a tree loads faster than a list.
	const binaryTree = 2
	if err := program.SetOptimize(binaryTree); err != nil {
		return nil, err
	}
	ranges, rest := allowRanges(arch, all)
	for _, r := range slices.DeleteFunc(rest, func(r rule) bool { return r.action == otherwise }) {
		if err := r.addTo(program); err != nil {
			return nil, fmt.Errorf("add a rule for %s: %w", r.name, err)
		}
	}
	code, err := export(program)
	return append(ranges, code...), err
}

type rule struct {
	name    string
	action  seccomp.ScmpAction
	matches []match
}

func rulesFor(action seccomp.ScmpAction, names []string) (all []rule) {
	for _, name := range names {
		all = append(all, rule{name: name, action: action})
	}
	return all
}

// rules lists the calls that do not go to the listener.
func rules(p *policy.Policy, assist bool) []rule {
	changes := p.Syscalls
	all := rulesFor(seccomp.ActAllow, namesIn(allowed))
	if p.MultiUser {
		all = append(all, rulesFor(seccomp.ActAllow, forImageRoot.names())...)
		for _, g := range triedAtLogin {
			for _, matches := range g.when {
				all = append(all, rule{g.calls, failWith(g.errno), matches})
			}
		}
	}
	if !assist {
		all = append(all, rulesFor(seccomp.ActAllow, namesIn(assisted))...)
	}
	for _, g := range guarded {
		for _, name := range g.names() {
			for _, matches := range g.when {
				all = append(all, rule{name, seccomp.ActAllow, matches})
			}
		}
	}
	all = append(all, rule{name: opaqueClone, action: failWith(unix.ENOSYS)}) // guard: no clone3
	for i := range all {
		if p.Image != "" && !p.MultiUser && slices.Contains(faked.names(), all[i].name) {
			all[i].action = failWith(0)
		}
	}
	// syscalls.allow replaces the profile's rules for a call, but the listener must still see an assisted one.
	all = slices.DeleteFunc(all, func(r rule) bool { return slices.Contains(changes.Allow, r.name) })
	opened := slices.DeleteFunc(slices.Clone(changes.Allow), func(name string) bool { return assist && inAny(assisted, name) })
	all = append(all, rulesFor(seccomp.ActAllow, opened)...)
	if watched := Watched(p); assist {
		for i := range all {
			if only, found := fstatForms[all[i].name]; found && p.Audit {
				all[i].matches = []match{only}
			}
		}
		all = slices.DeleteFunc(all, func(r rule) bool { return r.matches == nil && slices.Contains(watched, r.name) })
	}
	return slices.DeleteFunc(all, func(r rule) bool { return slices.Contains(changes.Deny, r.name) }) // guard: syscalls.deny
}

func (r rule) addTo(program *seccomp.ScmpFilter) error {
	call, known := number(r.name)
	if !known {
		return nil
	}
	conditions := make([]seccomp.ScmpCondition, len(r.matches))
	for i, m := range r.matches {
		conditions[i] = seccomp.ScmpCondition{Argument: m.arg, Op: seccomp.CompareMaskedEqual, Operand1: m.mask, Operand2: m.value}
	}
	return program.AddRuleConditional(call, r.action, conditions)
}

// number reports false for a call that this architecture or libseccomp lacks.
func number(name string) (seccomp.ScmpSyscall, bool) {
	call, err := seccomp.GetSyscallFromName(name)
	return call, err == nil && call >= 0
}

func export(program *seccomp.ScmpFilter) ([]byte, error) {
	fd, err := unix.MemfdCreate("box-filter", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("export the seccomp filter: %w", err)
	}
	file := os.NewFile(uintptr(fd), "seccomp filter")
	defer file.Close()
	if err := program.ExportBPF(file); err != nil {
		return nil, fmt.Errorf("export the seccomp filter: %w", err)
	}
	return io.ReadAll(io.NewSectionReader(file, 0, 1<<20))
}

// Allows reports whether the policy opens any of the named calls.
func Allows(changes policy.Syscalls, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		return slices.Contains(changes.Allow, name) && !slices.Contains(changes.Deny, name)
	})
}

// Warnings has a line for each restricted call that the policy opens.
func Warnings(changes policy.Syscalls) []string {
	var warnings []string
	for _, name := range slices.Compact(slices.Sorted(slices.Values(changes.Allow))) {
		if Allows(changes, name) && !inAny(assisted, name) && !inAny(allowed, name) {
			warnings = append(warnings, "syscalls.allow opens "+name+", which the built-in profile restricts")
		}
	}
	return warnings
}

func namesIn(groups []group) (names []string) {
	for _, g := range groups {
		names = append(names, g.names()...)
	}
	return names
}

func inAny(groups []group, name string) bool { return slices.Contains(namesIn(groups), name) }

// Refusal returns the error for a call that the profile refuses, or whose arguments it restricts. Else it returns 0.
func Refusal(name string) unix.Errno {
	if inAny(refused, name) {
		return unix.EPERM
	}
	for _, g := range guarded {
		if slices.Contains(g.names(), name) {
			return g.errno
		}
	}
	return 0
}
