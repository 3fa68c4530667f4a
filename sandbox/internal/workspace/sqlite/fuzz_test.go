package sqlite

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"testing"

	"box/sandbox/internal/workspace/tree"
)

// history leaves a copy of a live database, with its log, and then the database as its last close left it.
const history = `
import shutil, sqlite3
db = sqlite3.connect("closed", isolation_level=None)
db.executescript("pragma journal_mode=wal; create table t(x); insert into t values (zeroblob(20000)); delete from t; vacuum; insert into t values (1)")
shutil.copy("closed", "live")
shutil.copy("closed-wal", "live-wal")
db.close()`

func statesIn(t testing.TB, folder, main string) []State {
	dir, err := tree.Open(folder)
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	database, _ := dir.Lookup(main)
	log, _ := dir.Lookup(main + Log)
	return States(database, log, func() bool { return false })
}

func FuzzStates(f *testing.F) {
	folder := f.TempDir()
	sqlite := exec.Command("python3", "-c", history)
	sqlite.Dir = folder
	if output, err := sqlite.CombinedOutput(); err != nil {
		f.Fatalf("%v\n%s", err, output)
	}
	live, closed := statesIn(f, folder, "live"), statesIn(f, folder, "closed")
	if len(live) < 5 || len(closed) != 1 || slices.Index(live, closed[0]) != len(live)-1 {
		f.Fatalf("the last of the log's states, and no other, must be the closed database's: %x, %x", live, closed)
	}
	main, mainErr := os.ReadFile(folder + "/live")
	log, logErr := os.ReadFile(folder + "/live-wal")
	if err := errors.Join(mainErr, logErr); err != nil {
		f.Fatal(err)
	}
	f.Add(main, log, uint(len(log)/2))
	// A copy made while the log grew has a part of its history.
	f.Fuzz(func(t *testing.T, main, log []byte, cut uint) {
		var states [2][]State
		for i, log := range [][]byte{log, log[:cut%uint(len(log)+1)]} {
			if err := errors.Join(os.WriteFile(folder+"/db", main, 0o600), os.WriteFile(folder+"/db"+Log, log, 0o600)); err != nil {
				t.Fatal(err)
			}
			states[i] = statesIn(t, folder, "db")
		}
		if whole, part := states[0], states[1]; whole != nil && (len(part) > len(whole) || !slices.Equal(part, whole[:len(part)])) {
			t.Fatalf("%x is no start of %x", part, whole)
		}
	})
}
