package batch

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Shard is one of Count parts of a job file. Job n, counted from 1, belongs to it if n equals Index
// modulo Count. So the shards may be numbered from 0 or from 1.
type Shard struct{ Index, Count int }

// ParseShard reads I/N.
func ParseShard(text string) (Shard, error) {
	index, count, _ := strings.Cut(text, "/")
	i, indexErr := strconv.Atoi(strings.TrimSpace(index))
	n, countErr := strconv.Atoi(strings.TrimSpace(count))
	if indexErr != nil || countErr != nil || n < 1 || i < 0 || i > n {
		return Shard{}, fmt.Errorf("%.40q is not I/N, such as 2/8, with I from 1 to N or from 0 to N-1", text)
	}
	return Shard{i, n}, nil
}

// Siblings returns where the other shards have their results, or will have, given the path of this one's.
func (s Shard) Siblings(results string) []string {
	if s.Count < 2 {
		return nil
	}
	numbers := regexp.MustCompile(`[0-9]+`)
	paths := s.renumbered(results, numbers) // guard: a shard that has yet to start
	folder, form := filepath.Dir(results), numbers.ReplaceAllString(filepath.Base(results), "0")
	entries, _ := os.ReadDir(folder) // a job cannot list it either
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		if entry.Type().IsRegular() && numbers.ReplaceAllString(entry.Name(), "0") == form { // guard: results with other numbers
			paths = append(paths, path)
		}
	}
	return slices.DeleteFunc(paths, holdsOtherData)
}

// renumbered puts each shard's number in place of this one's, in the name of a file or else of its folder.
func (s Shard) renumbered(path string, numbers *regexp.Regexp) (paths []string) {
	// A pool refuses to hide as many as this, so there is no need for more.
	const most = 10_000
	for _, at := range slices.Backward(numbers.FindAllStringIndex(path, -1)) {
		before, own, after := path[:at[0]], path[at[0]:at[1]], path[at[1]:]
		if n, _ := strconv.Atoi(own); n != s.Index || strings.Count(after, "/") > 1 {
			continue
		}
		for i := range min(s.Count, most) + 1 {
			// Shard 0 and shard N are the same one.
			if i%s.Count == s.Index%s.Count {
				continue
			}
			// 12 does not tell whether 3 is 03.
			if paths = append(paths, fmt.Sprintf("%s%0*d%s", before, len(own), i, after)); own[0] != '0' {
				paths = append(paths, before+strconv.Itoa(i)+after)
			}
		}
		break
	}
	return paths
}

// holdsOtherData reports whether something is at a path, and does not start as results do.
func holdsOtherData(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return err == nil
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, int64(len(receiptStart))))
	return !strings.HasPrefix(receiptStart, string(start))
}
