package resident

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestOnlyCgroupsWithTheSameLimitsMatch(t *testing.T) {
	mount := t.TempDir()
	for file, value := range map[string]string{
		"user/memory.max": "1000", "user/a/pids.max": "500", "user/a/cpu.max": "max 100000", "user/b/pids.max": "500", "user/a/below/memory.max": "max",
		"user/tight/pids.max": "500", "user/tight/memory.max": "10", "user/tight/below/pids.max": "max", "system/c/pids.max": "500", "system/pids.max": "max",
	} {
		path := filepath.Join(mount, file)
		_ = os.MkdirAll(filepath.Dir(path), 0o755)
		_, _ = os.WriteFile(path, []byte(value+"\n"), 0o644), os.WriteFile(filepath.Dir(path)+"/cgroup.procs", nil, 0o644)
	}
	for other, want := range map[string]bool{
		"0::/user/a": true, "0::/user/b": true, "0::/user/a/below": true,
		"0::/user/tight": false, "0::/user/tight/below": false, "0::/system/c": false, "0::/user": false, "0::/user/a/gone": false, "0::/../outside": false,
		"1:pids:/x\n0::/user/a": false,
	} {
		if got := haveSameLimits(mount, "0::/user/a\n", other+"\n"); got != want {
			t.Errorf("%q matches: %t", other, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(append(binary.NativeEndian.AppendUint32(nil, 2), "run\x00\x00A=b\x00"...))
	f.Fuzz(func(t *testing.T, packet []byte) {
		q, ok := parse(packet)
		if ok && (len(q.Args) == 0 || strings.Join(slices.Concat(q.Args, q.env), "\x00")+"\x00" != string(packet[4:])) {
			t.Errorf("%q became %q and %q", packet, q.Args, q.env)
		}
	})
}
