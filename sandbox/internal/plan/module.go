package plan

import "box/sandbox/internal/workspace/git"

// addRuntimesFiles is all the system that a WebAssembly module's jail has. The module sees none of it but /tmp and
// /dev/null. The rest is for starting box itself, which is the runtime.
func (pl *planner) addRuntimesFiles() {
	pl.Git = git.UserOf(pl.SpelledHome, pl.caller.Getenv)
	pl.addReadOnly(loaderPaths)
	for _, path := range systemCredentials {
		pl.hide(path)
	}
	pl.add(Device, "/dev/null", rankOwn)
	pl.add(Private, "/tmp", rankOwn)
}
