package plan

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/kballard/go-shellquote"
)

const sshFolder = "/etc/ssh"

// addSSHSettings points the system's ssh settings at copies of the files that they include. In the jail,
// root's files belong to nobody, and ssh refuses to start if it includes a stranger's file.
func (pl *planner) addSSHSettings() {
	const main = sshFolder + "/ssh_config"
	copies := 0
	if text, found := pl.readSettings(main); found {
		if text = pl.includeCopies(text, &copies); copies > 0 && pl.showsToAll(main) {
			pl.placeSettings(main, text)
		}
	}
}

// includeCopies rewrites each Include, and counts the copies that it makes.
func (pl *planner) includeCopies(config string, copies *int) string {
	const keyword, mostCopies = "include", 64
	var out strings.Builder
	for line := range strings.Lines(config) {
		trimmed := strings.TrimSpace(line)
		end := indexOrEnd(trimmed, " \t=")
		if !strings.EqualFold(trimmed[:end], keyword) {
			out.WriteString(line)
			continue
		}
		globs, _ := shellquote.Split(withoutComment(strings.TrimLeft(trimmed[end:], " \t="))) // ssh would refuse it as well
		for _, glob := range globs {
			if !filepath.IsAbs(glob) {
				glob = sshFolder + "/" + glob
			}
			files, _ := filepath.Glob(glob) // a bad pattern matches nothing
			for _, file := range files {
				if *copies == mostCopies || !pl.showsToAll(file) { // guard: ssh's private settings
					continue
				}
				*copies++
				path := OwnFiles + "/ssh/" + strconv.Itoa(*copies)
				text, _ := pl.readSettings(file)
				text = pl.includeCopies(text, copies)
				pl.Mounts = append(pl.Mounts, Mount{Kind: File, Path: path, Text: text, Create: true})
				out.WriteString("Include " + path + "\n")
			}
		}
	}
	return out.String()
}

// showsToAll reports whether the command could read a file anyway. Root, who runs box, may read more.
func (pl *planner) showsToAll(file string) bool {
	file = Destination(file)
	info, err := os.Stat(file)
	isShown := err == nil && info.Mode().IsRegular() && info.Mode()&0o004 != 0 && pl.Shows(file)
	for dir := filepath.Dir(file); isShown && dir != "/"; dir = filepath.Dir(dir) {
		info, err = os.Stat(dir)
		isShown = err == nil && info.Mode()&0o001 != 0
	}
	return isShown
}
