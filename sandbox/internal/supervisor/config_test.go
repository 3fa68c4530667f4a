package supervisor

import (
	"testing"

	"box/policy"
	"box/sandbox/internal/jail/rootfs"
)

// The filter refuses a new user namespace first, so no command can see this wall.
func TestUserNamespacesAreCappedBehindTheFilter(t *testing.T) {
	for allow, want := range map[string]string{"bpf": "1", "unshare": ""} {
		config := containerConfig("id", "/", rootfs.Owner{UID: 1, GID: 1}, policy.Syscalls{Allow: []string{allow}}, nil)
		if got := config.Sysctl["user.max_user_namespaces"]; got != want || len(jobWalls(config).SetToOne) != len(want) {
			t.Errorf("with %s allowed, the cap is %q, want %q", allow, got, want)
		}
	}
}
