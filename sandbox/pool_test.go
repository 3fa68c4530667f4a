package sandbox_test

import (
	"os"
	"reflect"
	"testing"

	"box/policy"
	"box/sandbox"
)

func TestJobsPassBytesAndLeakNoDescriptor(t *testing.T) {
	dir, p := inScratch(t).Dir, policy.Default()
	p.Filesystem.Changes = policy.Discard
	if err := os.WriteFile(dir+"/answers", []byte("42"), 0o644); err != nil {
		t.Fatal(err)
	}
	pool, err := sandbox.OpenPool(t.Context(), p, sandbox.PoolOptions{Dir: dir, Hide: []string{dir + "/answers"}})
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()
	job := sandbox.Job{
		ID: "a", Args: []string{"sh", "-c", `cat "$0" - ../answers >out`, "\xfe"}, Cwd: "sub",
		Files: map[string]string{"\xfe": "\xff"}, Stdin: "\x00\x80", Fetch: []string{"out", "../answers"},
	}
	var before int
	for i := range 5 {
		r, err := pool.Run(t.Context(), job)
		if want := map[string][]byte{"out": []byte("\xff\x00\x80")}; err != nil || !reflect.DeepEqual(r.Files, want) {
			t.Fatalf("got %v, %+v", err, r)
		}
		if i == 0 {
			before = openFiles()
		}
	}
	if after := openFiles(); after > before {
		t.Errorf("%d descriptors are open, up from %d", after, before)
	}
}
