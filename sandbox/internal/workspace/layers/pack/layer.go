package pack

import (
	"archive/tar"
	"path"
	"slices"
	"time"

	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/workspace/layers"
	"box/sandbox/internal/workspace/tree"
)

// packLayer turns an overlay's marks of deletion into those of an OCI layer.
func (t *Task) packLayer(w *writer) error {
	mark := func(name string) error {
		return w.write(&tar.Header{Name: name, Typeflag: tar.TypeReg, ModTime: time.Unix(0, 0)}, nil)
	}
	var add func(*tree.Entry) error
	add = func(e *tree.Entry) error {
		if slices.Contains(t.Omit, e.Path) {
			return nil
		}
		if layers.IsWhiteout(e) {
			return mark(path.Join(path.Dir(e.Path), cache.WhiteoutPrefix+e.Name))
		}
		err := w.addEntry(e, e.Path, w.add)
		if err == nil && e.IsDir() && layers.IsOpaque(e) {
			err = mark(path.Join(e.Path, cache.OpaqueName))
		}
		if err != nil {
			return err
		}
		return e.Each(add)
	}
	dir, err := tree.Open(t.Layer)
	if err != nil {
		return err
	}
	defer dir.Close()
	top, err := dir.Lookup(".")
	if err != nil {
		return err
	}
	return top.Each(add)
}
