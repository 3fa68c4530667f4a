package plan

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"box/policy"
	"box/sandbox/internal/image/cache"
)

// Caller describes who starts the command, and from where.
type Caller struct {
	UID, GID    int
	User, Group string
	Env         []string
	// Dir and Workspace are absolute, as the caller spells them.
	Dir, Workspace string
	// Own is nil if the workspace is the host's. Otherwise Dir and Workspace are not used.
	Own *OwnWorkspace
	// OtherHomes are hidden like $HOME when the workspace holds them.
	OtherHomes []string
	// Secret lists box's own folders, which no jail may see.
	Secret []string
	// Sealed lists the files that hold sealed secrets, and Placeholders maps
	// variables to what stands in for their values.
	Sealed       []string
	Placeholders map[string]string
	// Hidden lists more files to hide, without links on their paths. In the workspace they need not exist yet.
	Hidden []string
	// Image, from Cache, takes the place of the caller's system and tools. It may be nil.
	Image *cache.Image
	Cache cache.Cache
	// SharesTmp is true if the command shares /tmp with other commands of its session.
	SharesTmp bool
	// Agent is nil unless the jail is a coding agent's box.
	Agent *Agent
	// Programs lists what box itself runs in the jail's outer root, such as runsc.
	Programs []string
}

// Getenv returns one of the caller's variables.
func (c Caller) Getenv(name string) string {
	for _, entry := range slices.Backward(c.Env) {
		if key, value, _ := strings.Cut(entry, "="); key == name {
			return value
		}
	}
	return ""
}

// planner collects the mounts that are wanted, in any order and with repeats.
type planner struct {
	Plan
	caller Caller
	policy *policy.Policy
	wanted []Mount
	// callersHome stays what SpelledHome first is. An image or an account gives the command another.
	callersHome string
	// seenBins holds the program folders that are shown, and searched those whose links were followed.
	seenBins, searched map[string]bool
}

// New plans what a command sees under a policy. program is "" if the jail may run any command.
func New(p *policy.Policy, caller Caller, program string) (*Plan, error) {
	pl := &planner{caller: caller, policy: p, seenBins: map[string]bool{}, searched: map[string]bool{}}
	pl.User, pl.Fallbacks, pl.Overrides = caller.User, map[string]string{}, caller.Placeholders
	pl.UID, pl.GID, pl.Image, pl.Cache = caller.UID, caller.GID, caller.Image, caller.Cache
	if err := pl.expandGrants(); err != nil {
		return nil, err
	}
	pl.addHome()
	if err := pl.addWorkspace(); err != nil {
		return nil, err
	}
	pl.Rules = ResolveRules(p.Filesystem, pl.Workspace, pl.SpelledHome)
	if err := errors.Join(pl.findHidden(), pl.addInnerMounts()); err != nil {
		return nil, err
	}
	if pl.Inside == "" { // guard: an image's .git leads to no host folder
		pl.addRepository()
	}
	if err := pl.addGrants(); err != nil {
		return nil, err
	}
	if p.Isolation == policy.Wasm { // guard: a module's jail has no toolchains or settings
		pl.addRuntimesFiles()
		return &pl.Plan, pl.finishMounts()
	}
	pl.addKernelsFiles()
	// An image with no host workspace, as in a build's step or an episode, must not depend on who starts it.
	var gitFiles map[string]string
	if caller.Own == nil || pl.Image == nil { // guard: a RUN has no git settings of the caller's
		gitFiles = pl.addGitConfig()
	}
	if pl.Image != nil {
		pl.addImage()
	} else {
		pl.addSystem()
		pl.addToolchains(program)
		pl.nameAccount()
	}
	if err := pl.addAgent(); err != nil {
		return nil, err
	}
	pl.addOuter()
	if err := pl.finishMounts(); err != nil {
		return nil, err
	}
	pl.addSettings(gitFiles)
	if pl.Inside == "" {
		pl.addHookStandIns()
	}
	pl.coverLogin()
	pl.shortenRetries()
	return &pl.Plan, nil
}

// finishMounts hides what no jail may see, and puts the mounts in order.
func (pl *planner) finishMounts() error {
	pl.hideSealed()
	if err := pl.hideSecrets(); err != nil {
		return err
	}
	pl.applyRulesToGrants()
	pl.arrange(pl.wanted)
	return nil
}

func (pl *planner) add(kind Kind, path string, r rank) {
	// A toolchain in home is the caller's. Any other is shared by the whole system.
	pl.wanted = append(pl.wanted, Mount{Kind: kind, Path: path, Callers: r >= rankGrant || r == rankToolchain && Within(path, pl.Home), rank: r})
}

func (pl *planner) addFile(path, text string) {
	pl.wanted = append(pl.wanted, Mount{Kind: File, Path: path, Text: text, rank: rankOwn})
}

// follow resolves a path and recreates the links on the way, so that both
// spellings work inside.
func (pl *planner) follow(path string) (string, error) {
	target, links, err := resolve(path)
	pl.wanted = append(pl.wanted, links...)
	return target, err
}

func (pl *planner) addHome() {
	pl.SpelledHome = filepath.Clean(pl.caller.Getenv("HOME"))
	if !filepath.IsAbs(pl.SpelledHome) || pl.SpelledHome == "/" || IsKernelPath(pl.SpelledHome) {
		pl.SpelledHome = filepath.Join("/home", pl.caller.User)
	}
	if pl.callersHome = pl.SpelledHome; pl.Image != nil {
		pl.Home = Destination(pl.SpelledHome)
		return
	}
	// A home that the host lacks is still made inside.
	pl.Home, _ = pl.follow(pl.SpelledHome)
	pl.add(Private, pl.Home, rankOwn) // guard: an empty home
}

func (pl *planner) addWorkspace() error {
	if pl.caller.Own != nil {
		return pl.addOwnWorkspace()
	}
	workspace, err := pl.follow(pl.caller.Workspace)
	if err != nil {
		return fmt.Errorf("cannot use the workspace: %w", err)
	}
	if workspace == "/" || IsKernelPath(workspace) {
		return fmt.Errorf("%s cannot be the workspace; start box in a project's folder, or name one with --workspace", workspace)
	}
	if !isDir(workspace) {
		return fmt.Errorf("the workspace %s is not a folder", workspace)
	}
	pl.Workspace, pl.Dir = workspace, pl.caller.Workspace
	if dir, _, err := resolve(pl.caller.Dir); err == nil && Within(dir, workspace) {
		pl.Dir = pl.caller.Dir
		_, _ = pl.follow(pl.Dir) // it resolved just now
	}
	if pl.direct() {
		pl.add(Writable, workspace, rankWorkspace)
	} else {
		pl.add(Workspace, workspace, rankWorkspace)
	}
	return pl.hideHomesInWorkspace()
}

func (pl *planner) hideHomesInWorkspace() error {
	for _, spelled := range append([]string{pl.Home}, pl.caller.OtherHomes...) {
		home, _, err := resolve(spelled)
		if err != nil || !Within(home, pl.Workspace) || slices.Contains(pl.Homes, pl.relative(home)) {
			continue
		}
		pl.Homes = append(pl.Homes, pl.relative(home))
		pl.wanted = slices.DeleteFunc(pl.wanted, func(m Mount) bool { return m.Kind == Private && m.Path == home })
		if !pl.direct() { // guard: home's dot-entries in direct mode
			continue // the overlay hides them
		}
		entries, err := DotEntries(home)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			kind := Hidden
			if entry.IsDir() {
				kind = Private
			}
			pl.add(kind, filepath.Join(home, entry.Name()), rankSystem)
		}
	}
	return nil
}

// DotEntries lists the entries of a home folder that the command may not see.
func DotEntries(home string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(home)
	if err != nil {
		return nil, fmt.Errorf("cannot hide the dot-entries of home: %w", err)
	}
	return slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return !strings.HasPrefix(e.Name(), ".") }), nil
}

// hideSealed covers the files of sealed secrets and the Hidden ones, even in a grant. findHidden
// hides those in the workspace.
func (pl *planner) hideSealed() {
	for _, spelled := range slices.Concat(pl.caller.Sealed, pl.caller.Hidden) {
		file := Destination(spelled)
		if pl.Secret = append(pl.Secret, file); !pl.inWorkspace(file) && !IsKernelPath(file) {
			pl.wanted = slices.DeleteFunc(pl.wanted, func(m Mount) bool { return m.Path == file })
			pl.add(Hidden, file, rankOwn)
			pl.pinParents(file) // guard: the folder of a secret's file
		}
	}
}

func (pl *planner) hideSecrets() error {
	for _, spelled := range pl.caller.Secret {
		secret, _, err := resolve(spelled)
		if err != nil {
			continue
		}
		for _, m := range pl.wanted {
			if m.rank >= rankGrant && Within(m.Path, secret) {
				return fmt.Errorf("%s is in box's own folder, which no jail may see", m.Path)
			}
		}
		pl.wanted = slices.DeleteFunc(pl.wanted, func(m Mount) bool { return Within(m.Path, secret) })
		pl.wanted = append(pl.wanted, Mount{Kind: Hidden, Path: secret, Required: true, rank: rankOwn}) // guard: box's own folders
		pl.pinParents(secret)                                                                           // guard: the folders above those
		pl.Secret = append(pl.Secret, secret)
	}
	return nil
}

// pinParents makes mount points of the writable folders above a path, which cannot be renamed. Otherwise the
// command could rename one and make the path anew, with its own trust records, for example.
func (pl *planner) pinParents(path string) {
	for _, m := range slices.Clone(pl.wanted) {
		for dir := filepath.Dir(path); m.Kind == Writable && dir != m.Path && Within(dir, m.Path); dir = filepath.Dir(dir) {
			if m.rank == rankWorkspace && IsHomeDotEntry(pl.Homes, pl.relative(dir)) {
				continue
			}
			pl.add(Writable, dir, rankGrant)
		}
	}
}

// IsKernelPath reports whether the jail has its own version of a path.
func IsKernelPath(path string) bool {
	return Within(path, "/proc") || Within(path, "/sys") || Within(path, "/dev") && !Within(path, "/dev/shm")
}
