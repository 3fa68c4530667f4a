package policy

import (
	"errors"
	"testing"
)

func TestWhatNeedsTrust(t *testing.T) {
	store := TrustStore{Dir: t.TempDir()}
	for line, needsTrust := range map[string]bool{
		`limits.timeout = "none"`:           true,
		`limits.memory = "5GB"`:             true,
		`limits.pids = 2049`:                true,
		`limits.disk = "none"`:              true,
		`limits.output = "65MB"`:            true,
		`filesystem.changes = "direct"`:     true,
		`filesystem.changes = "apply"`:      true,
		`filesystem.read = ["x"]`:           true,
		`filesystem.write = ["x"]`:          true,
		`filesystem.unprotect = [".envrc"]`: true,
		`env.pass = ["X"]`:                  true,
		`syscalls.allow = ["bpf"]`:          true,
		`limits.timeout = "10m"`:            false,
		`limits.cpu_time = "99h"`:           false,
		`limits.cpus = "none"`:              false,
		`limits.strict = true`:              false,
		`filesystem.changes = "discard"`:    false,
		`filesystem.protect = ["Makefile"]`: false,
		`filesystem.read = []`:              false,
		`env.set = { A = "b" }`:             false,
		`syscalls.deny = ["ptrace"]`:        false,
	} {
		p := mustLoad(t, line)
		if got := errors.As(store.Check(p), new(*UntrustedError)); got != needsTrust {
			t.Errorf("%s: needs trust = %v", line, got)
		}
		if err := errors.Join(store.Trust(p), store.Check(p)); err != nil {
			t.Errorf("%s: %v", line, err)
		}
	}
}
