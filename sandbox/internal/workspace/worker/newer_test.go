package worker

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"box/sandbox/internal/state/store"
)

func TestWhatANewerBoxStoredIsRefusedAndKept(t *testing.T) {
	var newer bytes.Buffer
	if err := gob.NewEncoder(&newer).Encode(struct{ Version, Added int }{99, 1}); err != nil {
		t.Fatal(err)
	}
	sum := sha256.Sum256(newer.Bytes())
	state := store.Store{Dir: t.TempDir()}
	files := map[string]string{
		"runs/held/receipt.json": `{"version": 1, "id": "held"}`, "runs/held/manifest": newer.String() + string(sum[:]), "runs/held/new0/file": "",
		"runs/midway/journal": newer.String(), "pending/midway": "", "boxes/work/record": newer.String(), "layers/one/file": "",
	}
	for name, content := range files {
		path := filepath.Join(state.Dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	for _, op := range []Op{Diff, Export, Move, Discard, Collect, Recover} {
		result := &worker{Task: Task{Op: op, Store: state, ID: "held", Dir: t.TempDir()}}
		if said := cmp.Or(describe(result.doConfined()), strings.Join(result.Notes, "")); !strings.Contains(said, "has format 99; open it with the newer box") || strings.Contains(said, "damaged") {
			t.Errorf("operation %d said %q", op, said)
		}
	}
	for name, content := range files {
		if now, err := os.ReadFile(filepath.Join(state.Dir, name)); err != nil || string(now) != content {
			t.Errorf("%s was not kept: %v", name, err)
		}
	}
}
