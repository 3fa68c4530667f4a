package template

import (
	"strings"
	"testing"

	"box/policy"
	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/jail/rootfs"
)

// The filter refuses a new user namespace first, so no command can see this wall.
func TestUserNamespacesAreCappedBehindTheFilter(t *testing.T) {
	for allow, want := range map[string]string{"bpf": "/proc/sys/user/max_user_namespaces", "unshare": ""} {
		walls := Walls(policy.Syscalls{Allow: []string{allow}}, rootfs.Owner{IDs: idmap.IDs{UID: 1, GID: 1}})
		if got := strings.Join(walls.SetToOne, " "); got != want {
			t.Errorf("with %s allowed, the cap is %q, want %q", allow, got, want)
		}
	}
}
