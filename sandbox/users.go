package sandbox

import (
	"fmt"
	"os"
	"path/filepath"

	"box/policy"
	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/verdict"
	"box/sandbox/internal/workspace/layers"
	"box/sandbox/internal/workspace/worker"
)

// subordinateMark is a file in the state folder and in the cache, once those may hold files of the caller's subordinate ids.
const subordinateMark = "subordinate-ids"

// ownersFor returns who an image's users are to be under a policy.
func ownersFor(p *policy.Policy) (idmap.Owners, error) {
	if !p.MultiUser && p.User == "" {
		return idmap.Owners{}, nil
	}
	return useSubordinateIDs()
}

// useSubordinateIDs must come before a file is given to one of them.
func useSubordinateIDs() (idmap.Owners, error) {
	owners, err := idmap.Subordinate()
	if err != nil {
		return owners, verdict.Refuse(err)
	}
	state, err := store.Open()
	if err != nil {
		return owners, err
	}
	images, err := store.OpenCache()
	for _, mark := range []string{filepath.Join(state.Dir, subordinateMark), filepath.Join(images, subordinateMark)} {
		if _, absent := os.Lstat(mark); absent != nil && err == nil {
			err = os.WriteFile(mark, nil, 0o600)
		}
	}
	return owners, err
}

// ownersToDo returns the ids that a task's worker needs, to read and delete all that box has stored.
func ownersToDo(task worker.Task) idmap.Owners {
	// What these move is all the caller's already, and an agent waits for them after each command.
	if task.Op == worker.Move || task.Op == worker.UndoSession {
		return idmap.Owners{}
	}
	state, images, _ := OwnFolders()
	for _, folder := range []string{state, images} {
		if _, err := os.Lstat(filepath.Join(folder, subordinateMark)); err == nil && folder != "" { // guard: a worker has the subordinate ids
			owners, _ := idmap.Subordinate() // without them, it does what it can
			return owners
		}
	}
	return idmap.Owners{}
}

// checkOwners refuses an image whose files have ids that are no longer the caller's.
func checkOwners(image *cache.Image) error {
	if !image.Owners.Many() {
		return nil
	}
	now, err := useSubordinateIDs()
	if was := image.Owners; err == nil && (was.Own != now.Own || was.First != now.First) {
		err = verdict.Refuse(fmt.Errorf("its files belong to the subordinate ids from %d and the group %d, and you now have %d and %d; make it again",
			was.First.UID, was.Own.GID, now.First.UID, now.Own.GID))
	}
	if err != nil {
		return fmt.Errorf("image %s: %w", image.Reference, err)
	}
	return nil
}

// withOwners returns a policy whose multi_user says what the jail has. A user or a built image implies it, whatever the key says.
func withOwners(p policy.Policy, owners idmap.Owners) *policy.Policy {
	p.MultiUser = owners.Many()
	return &p
}

// chooseUser is for a command whose policy may name another user than that of its jail, which has r.image and some layers.
func (r *run) chooseUser(jails *policy.Policy, boxLayers func() []string) (err error) {
	if r.policy.User == jails.User || r.policy.User == "" {
		return nil
	}
	images, err := cache.Open()
	if err == nil {
		r.user, err = resolveUser(r.policy.User, images, r.image, boxLayers()...)
	}
	if err == nil {
		as := *r.image
		as.User = *r.user
		r.receipt.Sandbox.Image = describeImage(&as)
	}
	return err
}

// resolveUser looks a user up in a multi-user image, as the layers of a named box have changed it.
func resolveUser(spelled string, images cache.Cache, image *cache.Image, boxLayers ...string) (*cache.User, error) {
	if image == nil || !image.Owners.Many() {
		return nil, fmt.Errorf("the jail has only one user, so a command cannot be %.80q; make it with --multi-user", spelled)
	}
	folders := append(layers.InSlot(plan.Mount{Kind: plan.Image, Path: "/"}.Slot(), boxLayers...), images.Folders(image.Root())...)
	user, err := cache.ResolveUser(folders, spelled)
	if err != nil {
		return nil, fmt.Errorf("image %s: %w; give one that it has, or a number", image.Reference, err)
	}
	if user.UID != 0 && user.Home == "/root" {
		user.Home = "/" // the image has no such account, and root's home is closed to it
	}
	return &user, checkUser(user)
}

func checkUser(user cache.User) error {
	if max(user.UID, user.GID) >= idmap.Count {
		return fmt.Errorf("the user %d:%d has an id above %d, which is the highest in a jail; name another with --user", user.UID, user.GID, idmap.Count-1)
	}
	return nil
}
