package idmap

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	osuser "os/user"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/moby/sys/user"
)

// StandInID is the uid and gid of a jail that root starts, and the ids after it are root's subordinate ones. They own nothing:
// they are above the ranges that distributions and container runtimes hand out, and below those that programs take as negative.
const StandInID = 2_000_000_000

// ErrNoStandIn refuses what would make an image's root the host's.
var ErrNoStandIn = errors.New("root needs ID-mapped mounts for a multi-user image, and has none here; run box as an ordinary user")

// toolFolders stand in for PATH, which may lead into a workspace.
var toolFolders = []string{"/usr/bin", "/bin", "/run/wrappers/bin", "/usr/local/bin"}

func findTool(name string) (string, error) {
	for _, folder := range toolFolders {
		if path, err := exec.LookPath(filepath.Join(folder, name)); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("a multi-user image needs %s; install it with `sudo apt install uidmap` (Fedora: shadow-utils)", name)
}

// Subordinate returns the Owners of this caller's multi-user images. Its error ends in the fix.
func Subordinate() (Owners, error) {
	o := Owners{Own: IDs{os.Geteuid(), os.Getegid()}, First: IDs{StandInID + 1, StandInID + 1}}
	if o.Own.UID == 0 {
		return o, nil
	}
	if _, err := findTool("newuidmap"); err != nil {
		return Owners{}, err
	}
	uid := strconv.Itoa(o.Own.UID)
	name := cmp.Or(os.Getenv("USER"), uid)
	if account, err := osuser.LookupId(uid); err == nil {
		name = account.Username
	}
	for file, first := range map[string]*int{"/etc/subuid": &o.First.UID, "/etc/subgid": &o.First.GID} {
		ranges, _ := user.ParseSubIDFileFilter(file, func(r user.SubID) bool { return (r.Name == name || r.Name == uid) && r.Count >= Count-1 })
		if len(ranges) == 0 {
			return Owners{}, fmt.Errorf("a multi-user image needs %d subordinate ids for %s in /etc/subuid and /etc/subgid; "+
				"add a range that nobody has, as with `sudo usermod --add-subuids 1000000-1065535 --add-subgids 1000000-1065535 %[2]s`", Count-1, name)
		}
		*first = int(ranges[0].SubID)
	}
	return o, nil
}

// MapChild maps the caller's ids, and any subordinate ones, to themselves in a child's new user namespace.
func (o Owners) MapChild(pid int) error {
	own := IDs{os.Geteuid(), os.Getegid()}
	m := o.Beside(own, own, o.First)
	if o.Many() {
		var forGroups error
		var mapping sync.WaitGroup
		mapping.Go(func() { forGroups = runTool("newgidmap", pid, m.GIDs) })
		err := runTool("newuidmap", pid, m.UIDs)
		mapping.Wait()
		return cmp.Or(err, forGroups)
	}
	for _, file := range [][2]string{{"setgroups", "deny"}, {"uid_map", m.UIDs.String()}, {"gid_map", m.GIDs.String()}} {
		if err := os.WriteFile(fmt.Sprintf("/proc/%d/%s", pid, file[0]), []byte(file[1]), 0); err != nil {
			return fmt.Errorf("create a user and mount namespace: %w", errors.Unwrap(err))
		}
	}
	return nil
}

func runTool(name string, pid int, table Ranges) error {
	path, err := findTool(name)
	if err != nil {
		return err
	}
	tool := exec.Command(path, append([]string{strconv.Itoa(pid)}, strings.Fields(table.String())...)...)
	tool.Env = []string{}
	if said, err := tool.CombinedOutput(); err != nil {
		return fmt.Errorf("%s could not give a multi-user image your subordinate ids (%s); run box outside any sandbox, and as your login's own group",
			name, cmp.Or(strings.TrimSpace(string(said)), err.Error()))
	}
	return nil
}
