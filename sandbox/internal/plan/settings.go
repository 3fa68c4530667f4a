package plan

import (
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// addSettings gives each tool a copy of its settings, less what may be a credential. It follows arrange,
// since a copy goes where the jail's own links lead. gitFiles has git's copies, by path.
func (pl *planner) addSettings(gitFiles map[string]string) {
	if pl.Image != nil {
		return // it has tools and settings of its own
	}
	for _, path := range gitPlaces(pl.Home) {
		if text := gitFiles[path]; text != "" {
			pl.placeSettings(path, text)
		}
	}
	var prefixes []string
	for bin := range pl.seenBins {
		if prefix, isBin := strings.CutSuffix(bin, "/bin"); isBin && !Within(pl.Home, prefix) {
			prefixes = append(prefixes, prefix)
		}
	}
	slices.Sort(prefixes)
	for _, t := range tools {
		for file := range strings.FieldsSeq(t.files) {
			rest, inPrefix := strings.CutPrefix(file, "PREFIX")
			if !inPrefix {
				pl.copySettings(t, locateFile(file, pl.Home, pl.caller.Getenv), file)
				continue
			}
			for _, prefix := range prefixes {
				pl.copySettings(t, prefix+rest, prefix+rest)
			}
		}
	}
	pl.addSSHSettings()
	pl.warnOfVariables()
}

// warnOfVariables names the known variables that Environment will refuse.
func (pl *planner) warnOfVariables() {
	f := &filter{commands: variableFilter().commands}
	for _, entry := range pl.caller.Env {
		if name, value, _ := strings.Cut(entry, "="); !pl.hasVariable(name) {
			f.keep(name, value)
		}
	}
	for _, name := range f.refused {
		pl.Warnings = append(pl.Warnings, "$"+name+" may hold a credential, so the command lacks it; pass it with -e "+name)
	}
}

// locateFile returns the path for one of a tool's files, or "".
func locateFile(file, home string, getenv func(string) string) string {
	for path := range strings.SplitSeq(file, "|") {
		if path[0] == '$' {
			end := indexOrEnd(path, "/")
			value := getenv(path[1:end])
			if value == "" {
				continue
			}
			path = value + path[end:]
		} else if rest, ok := strings.CutPrefix(path, "~/.config/"); ok && filepath.IsAbs(getenv("XDG_CONFIG_HOME")) {
			path = getenv("XDG_CONFIG_HOME") + "/" + rest
		} else if path[0] == '~' {
			path = home + path[1:]
		}
		if filepath.IsAbs(path) {
			return filepath.Clean(path)
		}
		break // as for GOENV=off
	}
	return ""
}

// getenvInside is Getenv for the variables that the command has too. Those that a policy
// sets do not count: they need no trust, so they must not steer the plan.
func (pl *planner) getenvInside(name string) string {
	if value := pl.caller.Getenv(name); value != "" && (passes(pl.policy, name) || describesHost(name)) {
		return value
	}
	return pl.Fallbacks[name]
}

func (pl *planner) hasVariable(name string) bool {
	_, isSet := pl.policy.Env.Set[name]
	return isSet || pl.Overrides[name] != "" || passes(pl.policy, name) && pl.caller.Getenv(name) != ""
}

func (pl *planner) copySettings(t tool, source, file string) {
	text, found := pl.readSettings(source)
	if !found {
		return
	}
	f := newFilter(t.keys, t.commands)
	f.hasVariable = pl.hasVariable
	text, ok := t.format(strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n"), f)
	if !ok {
		pl.warnOfSyntax(source)
	}
	for _, key := range f.refused {
		pl.Warnings = append(pl.Warnings, key+" in "+source+" may hold a credential, so the command lacks it; show the whole file with --read")
	}
	// A variable that moves a file is seldom passed, and then the tool looks in the usual place.
	path := locateFile(file, pl.Home, pl.getenvInside)
	if path == "" && file[0] == '$' {
		path = filepath.Join(pl.Home, filepath.Base(source))
	}
	if ok && f.kept > 0 || pl.Shows(path) {
		pl.placeSettings(path, text)
	}
}

func (pl *planner) warnOfSyntax(file string) {
	// A parser's own message could quote a secret.
	pl.Warnings = append(pl.Warnings, "box cannot parse "+file+", so the command lacks settings from it; mend it, or show it whole with --read")
}

// readSettings reads a regular file, unless the policy keeps it from the command.
func (pl *planner) readSettings(path string) (text string, found bool) {
	const largest = 1 << 20
	var stat syscall.Stat_t
	if path == "" || syscall.Stat(path, &stat) != nil || stat.Mode&syscall.S_IFMT != syscall.S_IFREG || pl.withholds(path) { // guard: hidden settings
		return "", false
	}
	if stat.Size > largest {
		pl.warnOfSyntax(path)
		return "", false
	}
	// Package os would register each file with the poller, which costs more than reading it.
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return "", false // the tool could not read it either
	}
	defer syscall.Close(fd) //nolint:errcheck // it was only read
	data := make([]byte, stat.Size)
	n, err := syscall.Read(fd, data)
	return string(data[:max(n, 0)]), err == nil
}

// withholds reports whether filesystem.hide, or a sealed secret, names a file.
func (pl *planner) withholds(path string) bool {
	if len(pl.policy.Filesystem.Hide)+len(pl.caller.Sealed) == 0 {
		return false
	}
	target := Destination(path)
	return pl.isHidden(target) || slices.ContainsFunc(pl.caller.Sealed, func(file string) bool { return Destination(file) == target }) ||
		slices.ContainsFunc(pl.policy.Filesystem.Hide, func(rule string) bool {
			return slices.ContainsFunc(pl.Rules.Outside[rule], func(hidden string) bool { return Within(target, hidden) })
		})
}

// placeSettings puts a copy in the jail, unless the user has granted the real file.
func (pl *planner) placeSettings(path, text string) {
	if pl.cover(path).Kind == Link {
		path = pl.throughLinks(path)
	}
	if pl.Shows(path) {
		path = Destination(path)
	}
	above := pl.cover(path)
	// A grant of a folder shows the files in it as they are, but for the system's and git's.
	isGranted := above.showsHost() && above.rank >= rankGrant && (above.Path == path || !inSystem(path) && path != pl.Home+"/.gitconfig")
	switch {
	case path == "" || isGranted || pl.inWorkspace(path) || IsKernelPath(path) || above.Kind == Link || above.Kind == File:
	case above.Kind != Hidden:
		if !pl.HasPlace(path) || above.Path == path && above.Kind == ReadOnly {
			pl.Mounts = append(pl.Mounts, Mount{Kind: File, Path: path, Text: text, Create: !above.showsHost()})
		}
	case above.Path == path && above.rank < rankOwn:
		pl.Mounts[slices.IndexFunc(pl.Mounts, func(m Mount) bool { return m.Path == path })] = Mount{Kind: File, Path: path, Text: text}
	}
}

// LacksLogin returns a settings file that names a host, and from which a login was left out; or "".
func (pl *Plan) LacksLogin(host string) string {
	for _, m := range pl.Mounts {
		if _, rest, found := strings.Cut(m.Text, "//"+host); found && m.Kind == File && indexOrEnd(rest, "/:\"'<,| \n") == 0 && strings.Contains(m.Text, loginNote) {
			return m.Path
		}
	}
	return ""
}
