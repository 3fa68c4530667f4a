package sandbox

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/stdio"
	"box/sandbox/internal/workspace/fetch"
)

const maxGlobs = 256

// jobFiles is what a job gets and returns, beside its streams.
type jobFiles struct {
	// dir is the job's folder, without the host's links.
	dir string
	// given holds its files, by their paths in the jail.
	given map[string]string
	// globs is as the job has them. With any, the worker writes what request matches into fetched.
	globs   []string
	request *fetch.Request
	fetched *os.File
}

func (f *jobFiles) prepare(job Job, pl *plan.Plan, workdir string, limit int64) (err error) {
	if f.dir = workdir; pl.Inside == "" && (pl.Image == nil || pl.Shows(workdir) || plan.Within(workdir, pl.Dir)) {
		f.dir = plan.Destination(workdir)
	}
	if err := f.place(job.Files, pl); err != nil || len(job.Fetch) == 0 {
		return err
	}
	if len(job.Fetch) > maxGlobs {
		return fmt.Errorf("a job can fetch %d globs at most; use wider ones", maxGlobs)
	}
	f.globs, f.request = job.Fetch, &fetch.Request{Room: limit}
	for _, spelled := range job.Fetch {
		glob, err := f.parseGlob(spelled, pl)
		if err != nil {
			return fmt.Errorf("cannot fetch %.80q: %w", spelled, err)
		}
		f.request.Globs = append(f.request.Globs, glob)
	}
	f.fetched, err = stdio.TextFile("")
	return err
}

func (f *jobFiles) place(files map[string]string, pl *plan.Plan) error {
	f.given = map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		path := filepath.Join(f.dir, name)
		_, taken := f.given[path]
		m := pl.MountAt(path)
		isInside := plan.Within(path, pl.WorkspaceInside()) || m.Kind == plan.Image && plan.Within(path, f.dir) && !plan.IsKernelPath(path)
		switch {
		case filepath.IsAbs(name) || !isInside || strings.ContainsRune(name, 0): // guard: a job's files stay in the workspace
			return fmt.Errorf("the file %.80q leaves the workspace; give a relative name inside it", name)
		case taken || plan.Within(f.dir, path) || pl.HasPlace(path) || strings.HasSuffix(name, "/"):
			return fmt.Errorf("%.80q is a folder, or the same file as another of the job's", name)
		case m.Kind != plan.Workspace && m.Kind != plan.Image: // guard: a job's file is not covered
			return fmt.Errorf("the job would not see its file %.80q, since %s is granted or hidden", name, m.Path)
		}
		f.given[path] = files[name]
	}
	return nil
}

func (f *jobFiles) parseGlob(spelled string, pl *plan.Plan) (g fetch.Glob, err error) {
	if spelled == "" || len(spelled) > unix.PathMax || strings.ContainsRune(spelled, 0) || !doublestar.ValidatePattern(spelled) {
		return g, errors.New(`it is not a glob, such as "report.xml" or "out/**/*.json"`)
	}
	// With a wildcard behind it, a plain path is all base.
	if g.Base, g.Pattern = doublestar.SplitPattern(filepath.Clean(spelled) + "/*"); !filepath.IsAbs(g.Base) {
		g.Base = filepath.Join(f.dir, g.Base)
	}
	g.Pattern = strings.TrimSuffix(strings.TrimSuffix(g.Pattern, "*"), "/")
	if !pl.MountAt(g.Base).IsOwn() || plan.IsKernelPath(g.Base) {
		return g, errors.New("a job can fetch only from its workspace, its home, /tmp, /var/tmp and its image")
	}
	return g, nil
}

// collect puts the fetched files in a receipt, and reports whether any was left out for the output limit. If the output was
// not truncated, that has its room first.
func (f *jobFiles) collect(result *fetch.Result, rec *receipt.Receipt, limits policy.Limits) (size int64, lacksRoom bool, err error) {
	room := limits.Output
	if limits.OnOutput != policy.Truncate {
		room -= rec.Output.Stdout.Bytes + rec.Output.Stderr.Bytes
	}
	rec.Files, rec.FilesSkippedTotal, lacksRoom = map[string][]byte{}, result.SkippedTotal, result.LacksRoom
	var offset int64
	for _, m := range result.Files {
		if limits.Output != policy.None && m.Size > room-size { // guard: fetched files share the limit with the streams
			m.Reason, lacksRoom = receipt.OverOutput, true
			result.Skipped, rec.FilesSkippedTotal = append(result.Skipped, m), rec.FilesSkippedTotal+1
		} else {
			content := make([]byte, m.Size)
			if _, err := io.ReadFull(io.NewSectionReader(f.fetched, offset, m.Size), content); err != nil {
				return 0, false, fmt.Errorf("read the job's files: %w", err)
			}
			rec.Files[f.spell(m)], size = content, size+m.Size
		}
		offset += m.Size
	}
	for _, m := range result.Skipped[:min(len(result.Skipped), receipt.MaxListed)] {
		rec.FilesSkipped = append(rec.FilesSkipped, receipt.SkippedFile{Path: f.spell(m), Reason: m.Reason})
	}
	return size, lacksRoom, nil
}

// spell returns a path that is absolute only if its glob was.
func (f *jobFiles) spell(m fetch.Match) string {
	if filepath.IsAbs(f.globs[m.Glob]) {
		return m.Path
	}
	relative, _ := filepath.Rel(f.dir, m.Path) // both are absolute
	return relative
}
