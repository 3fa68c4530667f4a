package agent

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"
	"golang.org/x/sys/unix"

	"box/sandbox"
)

// ShellLine is what Claude Code gives its shell prefix. A command of the model's has this form:
//
//	source SNAPSHOT 2>/dev/null || true && … && eval 'TEXT' < /dev/null && pwd -P >| FILE
//
// The model controls TEXT, so SNAPSHOT and FILE, which are host paths, are read only from the line's start and end.
type ShellLine struct {
	line, snapshot string
	// body is the line without its final "&& pwd -P >| FILE", and dirFile is that FILE.
	body, dirFile string
}

const writesDir = " && pwd -P >| "

// ParseShellLine accepts any line. One that does not have that form is kept whole.
func ParseShellLine(line string) ShellLine {
	l := ShellLine{line: line, body: line}
	if at := strings.LastIndex(line, writesDir); at >= 0 {
		if file := oneWord(line[at+len(writesDir):]); regexp.MustCompile(`^/.*/claude-[0-9a-f]+-cwd$`).MatchString(file) {
			l.body, l.dirFile = line[:at], file
		}
	}
	if rest, sources := strings.CutPrefix(line, "source "); sources {
		spelled, _, _ := strings.Cut(rest, " 2>/dev/null")
		file := oneWord(spelled)
		if info, err := os.Lstat(file); err == nil && info.Mode().IsRegular() && filepath.Dir(file) == filepath.Join(agents[0].userFolder(), "shell-snapshots") { // guard: the model names no snapshot
			l.snapshot = file
		}
	}
	return l
}

// oneWord returns "" unless a shell would read the text as a single word.
func oneWord(text string) string {
	if words, _ := shellquote.Split(text); len(words) == 1 {
		return words[0]
	}
	return ""
}

// IsUsersOwn is true for the user's hooks, status line and MCP servers, which get the prefix too
// and run outside the jail. It is false if anything suggests that the line is the model's.
func (l ShellLine) IsUsersOwn() bool {
	return os.Getenv("CLAUDE_PROJECT_DIR") != "" && !strings.HasSuffix(os.Getenv("AI_AGENT"), "_agent") &&
		l.snapshot == "" && !strings.Contains(l.line, writesDir) // guard: the model's line is never the user's
}

// Text returns the command as the model wrote it, or the whole line if that cannot be found.
func (l ShellLine) Text() string {
	// The model's text may hold "eval" too. Claude Code's own is the first one whose argument runs to the end of the line.
	const evaluates, mostTries = " && eval ", 8
	rest := " && " + strings.TrimSuffix(strings.TrimSuffix(l.body, " < /dev/null"), ` \< /dev/null`)
	for found, tries := l.dirFile != "", 0; found && tries < mostTries; tries++ {
		if _, rest, found = strings.Cut(rest, evaluates); oneWord(rest) != "" {
			return oneWord(rest)
		}
	}
	return l.body
}

// WithoutSnapshot drops the snapshot of the user's shell, whose aliases and PATH do not fit an image.
func (l ShellLine) WithoutSnapshot() ShellLine {
	l.snapshot = ""
	return l
}

// Shell returns the shell that the snapshot is for.
func (l ShellLine) Shell() string {
	if strings.HasPrefix(filepath.Base(l.snapshot), "snapshot-zsh") {
		return "zsh"
	}
	return "bash"
}

// Wrapper returns the line as it runs in a jail. lastDir must be called afterwards,
// and returns the folder that the command ended in, or "".
func (l ShellLine) Wrapper() (w *sandbox.Wrapper, lastDir func() string, err error) {
	w = &sandbox.Wrapper{Args: []string{l.Shell(), "-c", l.body}}
	if l.snapshot != "" {
		w.Read = []string{l.snapshot}
	}
	if l.dirFile == "" {
		return w, func() string { return "" }, nil
	}
	// The file is mounted into the jail. It goes in home, because a mount point would stay in the session's shared /tmp.
	file, err := os.CreateTemp(agents[0].userFolder(), "box-cwd-")
	if errors.Is(err, os.ErrNotExist) {
		file, err = os.CreateTemp("", "box-cwd-")
	}
	if err != nil {
		return nil, nil, err
	}
	w.Args[2], w.Write = l.body+writesDir+quote(file.Name()), []string{file.Name()}
	return w, func() string {
		dir, _ := io.ReadAll(io.LimitReader(file, unix.PathMax))
		_, _ = file.Close(), os.Remove(file.Name())
		return strings.TrimSuffix(string(dir), "\n")
	}, nil
}

// TellDir gives Claude Code the folder for its next command.
func (l ShellLine) TellDir(dir string) error {
	if l.dirFile == "" {
		return nil
	}
	file, err := os.OpenFile(l.dirFile, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o600)
	if err == nil {
		_, err = fmt.Fprintln(file, dir)
		err = errors.Join(err, file.Close())
	}
	return err
}

// sessionFile names the file that records a session's project, which the shell prefix is not told. The current
// folder cannot stand in: the model chooses it, and one that has a .git would escape the project's policy.
func sessionFile(id string) (string, error) {
	state, _, err := sandbox.OwnFolders()
	return fmt.Sprintf("%s/agents/sessions/%.12x", state, sha256.Sum256([]byte(id))), err
}

func noteSession(id, project string) error {
	file, err := sessionFile(id)
	if err != nil {
		return err
	}
	old, _ := os.ReadDir(filepath.Dir(file)) // there may be none
	for _, entry := range old {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > sandbox.MaxAge {
			_ = os.Remove(filepath.Join(filepath.Dir(file), entry.Name()))
		}
	}
	return replaceFile(file, []byte(project), 0o700, 0o600)
}

// ClaudesSession returns the id of the conversation whose command the shell prefix runs.
func ClaudesSession() string { return os.Getenv("CLAUDE_CODE_SESSION_ID") }

// SessionsProject returns the folder that Claude Code was started in, or "" if its hook did not say.
func SessionsProject() string {
	file, _ := sessionFile(ClaudesSession())
	project, _ := os.ReadFile(file)
	return string(project)
}
