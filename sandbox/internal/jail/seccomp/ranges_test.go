package seccomp

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	seccomp "github.com/seccomp/libseccomp-golang"

	"box/policy"
)

// The peer is libseccomp's program for all the rules. The last policy denies every other call, and so has more ranges than fit.
func TestRangesChangeNoVerdict(t *testing.T) {
	a := map[string]architecture{"amd64": amd64, "arm64": arm64}[runtime.GOARCH]
	build := func(p *policy.Policy, arch seccomp.ScmpArch) compiled {
		program, err := seccomp.NewFilter(seccomp.ActNotify)
		must(t, err)
		defer program.Release()
		code, err := assemble(program, arch, seccomp.ActNotify, seccomp.ActNotify, rules(p, true))
		must(t, err)
		return compiled{architecture: a, t: t, machine: interpreter(t, code)}
	}
	const last = 10
	for seed := range uint64(last + 1) {
		p, random := policy.Default(), rand.New(rand.NewPCG(seed, 0))
		p.Audit, p.MultiUser = seed%2 == 1, seed%3 == 1
		for _, name := range slices.Concat(namesIn(allowed), namesIn(refused)) {
			if call, _ := number(name); seed == last && call%2 == 0 || seed < last && random.Uint64N(30) < seed {
				p.Syscalls.Deny = append(p.Syscalls.Deny, name)
			} else if seed == last || random.Uint64N(30) < seed {
				p.Syscalls.Allow = append(p.Syscalls.Allow, name)
			}
		}
		ranged, peer := build(p, a.library), build(p, seccomp.ArchInvalid)
		for call := range uint32(600) {
			argument := []uint64{0, 1 << random.UintN(64), random.Uint64()}[random.UintN(3)]
			for _, c := range [][2]uint32{{a.audit, call}, {a.audit32, call}, {a.audit, call | x32Bit}} {
				if got, want := ranged.verdict(c[0], c[1], argument, argument), peer.verdict(c[0], c[1], argument, argument); got != want {
					t.Fatalf("with seed %d, call %d of ABI %#x gets %#x, want %#x", seed, c[1], c[0], got, want)
				}
			}
		}
	}
}
