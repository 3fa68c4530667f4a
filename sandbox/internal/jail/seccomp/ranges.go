package seccomp

import (
	"encoding/binary"
	"slices"

	seccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"
)

// mostBounds keeps every jump of allowRanges within the 255 instructions that BPF can skip.
const mostBounds = 250

var auditArches = map[seccomp.ScmpArch]uint32{seccomp.ArchAMD64: unix.AUDIT_ARCH_X86_64, seccomp.ArchARM64: unix.AUDIT_ARCH_AARCH64}

// allowRanges returns instructions to put before a filter, which pass the calls that are allowed whatever their
// arguments, and the rules that are left for that filter.
//
// The kernel compiles the filter at each launch, in a time that grows with its length. libseccomp
// compares with each number, and these lie in so few ranges that their bounds take a third of that.
func allowRanges(arch seccomp.ScmpArch, all []rule) (code []byte, rest []rule) {
	isPlain := map[string]bool{}
	for _, r := range all {
		was, seen := isPlain[r.name]
		isPlain[r.name] = (was || !seen) && r.action == seccomp.ActAllow && r.matches == nil // guard: a range has only plain rules
	}
	numbers := map[string]uint32{}
	var sorted []uint32
	for name, plain := range isPlain {
		if call, err := seccomp.GetSyscallFromNameByArch(name, arch); plain && err == nil && call >= 0 {
			numbers[name], sorted = uint32(call), append(sorted, uint32(call))
		}
	}
	slices.Sort(sorted)
	// Each range has two bounds: its first number, and the one after its last.
	var bounds []uint32
	for _, call := range slices.Compact(sorted) {
		if last := len(bounds) - 1; last > 0 && bounds[last] == call {
			bounds[last]++
		} else if len(bounds) < mostBounds {
			bounds = append(bounds, call, call+1)
		}
	}
	if len(bounds) == 0 || auditArches[arch] == 0 {
		return nil, all
	}
	program := append([]unix.SockFilter{load(archAt), skipIf(auditArches[arch], 0, len(bounds)+2), load(numberAt)}, searchTree(bounds)...) // guard: ranges are for one ABI
	code, _ = binary.Append(nil, binary.NativeEndian, append(program, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}))
	return code, slices.DeleteFunc(all, func(r rule) bool {
		call, found := numbers[r.name]
		return found && call < bounds[len(bounds)-1]
	})
}

// searchTree is a binary search of the bounds, with one instruction for each. It goes on at
// the next instruction if the loaded number is in a range, and else at the one after that.
func searchTree(bounds []uint32) (tree []unix.SockFilter) {
	// search adds the instructions for a number that is known to lie between bounds[from-1] and bounds[to], and returns where they start.
	var search func(from, to int) int
	search = func(from, to int) int {
		if from == to {
			// A number is in a range if an odd count of bounds is at or below it.
			return len(bounds) + 1 - from%2
		}
		at, middle := len(tree), (from+to)/2
		tree = append(tree, unix.SockFilter{})
		below, above := search(from, middle), search(middle+1, to)
		tree[at] = unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JGE | unix.BPF_K, K: bounds[middle], Jt: uint8(above - at - 1), Jf: uint8(below - at - 1)}
		return at
	}
	search(0, len(bounds))
	return tree
}
