package seccomp

import (
	"math/rand/v2"
	"slices"
	"testing"

	seccomp "github.com/seccomp/libseccomp-golang"

	"box/policy"
)

// newerThanLibseccomp250 may be unknown to the library, and then get ENOSYS.
const newerThanLibseccomp250 = `cachestat close_range epoll_pwait2 faccessat2 fchmodat2 futex_waitv futex_wait futex_wake
	futex_requeue map_shadow_stack mseal mount_setattr quotactl_fd landlock_create_ruleset landlock_add_rule landlock_restrict_self`

func TestEveryCallIsRealAndHasOneReason(t *testing.T) {
	groups := slices.Concat(allowed, refused, assisted, []group{{"see the constant", opaqueClone}})
	for _, g := range guarded {
		groups = append(groups, g.group)
	}
	seen := map[string]bool{}
	for _, g := range groups {
		for _, name := range g.names() {
			_, unknown := seccomp.GetSyscallFromName(name)
			if unknown != nil && !inAny([]group{{calls: newerThanLibseccomp250}}, name) {
				t.Errorf("%s is no system call", name)
			}
			if seen[name] || g.reason == "" {
				t.Errorf("%s is listed twice, or without a reason", name)
			}
			seen[name] = true
		}
	}
}

func TestAnythingButBansExactlyItsValues(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		banned := []uint64{uint64(random.Uint32()), uint64(random.Uint32N(1 << 16))}
		alternatives := anythingBut(1, banned...)
		// Each value's neighbours differ from it in one bit, of either half.
		for bit := range 65 {
			for _, near := range banned {
				value := near ^ 1<<bit
				passes := slices.ContainsFunc(alternatives, func(m []match) bool { return value&m[0].mask == m[0].value })
				if passes == slices.Contains(banned, value&int32Bits) {
					t.Fatalf("with %#x banned, %#x passes = %v", banned, value, passes)
				}
			}
		}
	}
}

func TestEveryLooseningIsAnnounced(t *testing.T) {
	changes := policy.Syscalls{Allow: []string{"read", "socket", "bpf", "bpf", "mount"}, Deny: []string{"mount"}}
	if got := Warnings(changes); len(got) != 2 {
		t.Errorf("want warnings for bpf and socket, got %q", got)
	}
}
