package transfer

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"box/sandbox/internal/workspace/tree"
)

const file, folder, link = 0o100644, 0o40755, 0o120777

func record(mode int, name, target, content string) string {
	return fmt.Sprintf("%d %d 0 0 1 0\x00%s\x00%s\x00%s", mode, len(content), name, target, content)
}

var top, end = record(folder, "", "", ""), record(0, "", "", "")

// receive unpacks a stream beside a file named outside, and fails the test if anything but a plain tree in the stage came of it.
func receive(t *testing.T, stream string, isTar bool) (stage string, err error) {
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	stage = dir + "/stage"
	if os.Mkdir(stage, 0o700) != nil || os.WriteFile(dir+"/outside", []byte("kept"), 0o600) != nil {
		t.Fatal("cannot make the scene")
	}
	_, err = Step{Kind: Receive, Folder: stage, Tar: isTar, Most: 1 << 20}.Do(bytes.NewBufferString(stream), func() error { return nil })
	_ = filepath.WalkDir(dir, func(name string, entry fs.DirEntry, _ error) error {
		info, _ := entry.Info()
		at, _ := filepath.Rel(dir, name)
		switch {
		case info.Mode()&^(fs.ModePerm|fs.ModeDir|fs.ModeSymlink|fs.ModeSticky) != 0:
			t.Errorf("%s has the mode %v", at, info.Mode())
		case at == "outside" && (info.Size() != 4 || info.Mode() != 0o600), !tree.Below(at, "stage/new") && !slices.Contains([]string{".", "outside", "stage"}, at):
			t.Errorf("%s was written outside", at)
		case info.IsDir():
			_ = os.Chmod(name, 0o700)
		}
		return nil
	})
	return stage, err
}

var badStreams = map[string]string{
	"leads out of the destination":  top + record(file, "/../beside", "", "x") + end,
	"for a folder and for a file":   top + record(link, "/l", "../..", "") + record(file, "/l/outside", "", "x") + end,
	"one name for a folder":         record(link, "", "..", "") + top + end,
	"hard link to \"/../../outside": top + record(file, "/h", "/../../outside", "") + end,
	"hard link to \"/l/outside":     top + record(link, "/l", "../..", "") + record(file, "/h", "/l/outside", "") + end,
	"damaged record":                top + "33188 -1 0 0 0 0\x00/f\x00\x00" + end,
	"unexpected EOF":                top + record(file, "/f", "", "whole, but with no end after it"),
	"would take more than":          top + fmt.Sprintf("%d %d 0 0 0 0\x00/f\x00\x00", file, int64(1<<63-1)),
	"more than 1MiB":                top + record(file, strings.Repeat("/d", 300), "", "") + end,
	"file name too long":            top + record(file, strings.Repeat("/d", 3000), "", "") + end,
	"buffer full":                   strings.Repeat("1", 1<<20),
	"nothing in it":                 end,
}

func TestBadStreamsAreRefused(t *testing.T) {
	for want, stream := range badStreams {
		if _, err := receive(t, stream, false); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %.300v, want %q", err, want)
		}
	}
}

func TestTarBringsNoDeviceOrSetuidAndWritesThroughNoLink(t *testing.T) {
	var stream bytes.Buffer
	archive := tar.NewWriter(&stream)
	for _, h := range []tar.Header{
		{Name: "/deep/er/program", Mode: 0o6755},
		{Name: "null", Typeflag: tar.TypeChar, Devmajor: 1, Devminor: 3, Mode: 0o666},
		{Name: "twice", Typeflag: tar.TypeSymlink, Linkname: "../../outside"},
		{Name: "twice", Mode: 0o666},
		{Name: "deep", Typeflag: tar.TypeDir, Mode: 0o2755},
	} {
		if err := archive.WriteHeader(&h); err != nil {
			t.Fatal(err)
		}
	}
	_ = archive.Close()
	stage, err := receive(t, stream.String(), true)
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]fs.FileMode{"deep/er/program": 0o755, "twice": 0o666, "null": 0} {
		if info, err := os.Lstat(stage + "/new/" + name); (err == nil) != (want != 0) || err == nil && info.Mode() != want {
			t.Errorf("%s: %v, want the mode %v", name, err, want)
		}
	}
}

func FuzzReceive(f *testing.F) {
	for _, stream := range badStreams {
		f.Add(stream[:min(len(stream), 1000)], false)
	}
	f.Fuzz(func(t *testing.T, stream string, isTar bool) { _, _ = receive(t, stream, isTar) })
}
