package cmd_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/rogpeppe/go-internal/testscript"
)

// These tests boot virtual machines, one at a time, on the kernel that .ci/install-machine unpacks.
// They emulate the processor, unless BOX_TEST_KVM is set.

const machineKernel = "/var/tmp/box-kernel"

var (
	usesKVM = os.Getenv("BOX_TEST_KVM") != ""
	// booting keeps scripts, which are parallel tests, from running two machines at once.
	booting sync.Mutex
)

func machineFlags() []string {
	return []string{"--isolation=vm", "--vm-kernel=" + machineKernel, fmt.Sprint("--vm-emulate=", !usesKVM)}
}

func machinePolicy() string {
	return fmt.Sprintf("\n[vm]\nkernel = %q\nemulate = %t\n", machineKernel, !usesKVM)
}

// writeMachinePolicy puts the machine's keys in the user's own policy.
func writeMachinePolicy(t *testing.T, home string) {
	must(t, os.MkdirAll(home+"/.config/box", 0o700))
	// A slow processor takes long to ready a large memory.
	must(t, os.WriteFile(home+"/.config/box/sandbox.toml", []byte(`limits.memory = "1GB"`+machinePolicy()), 0o644))
}

// setUpMachineScript also gives those keys to the script's policy files. $BOOT is a timeout that any boot fits in.
func setUpMachineScript(t *testing.T, env *testscript.Env) {
	booting.Lock()
	env.Defer(booting.Unlock)
	writeMachinePolicy(t, env.WorkDir+"/home")
	policies, _ := filepath.Glob(env.WorkDir + "/*.toml")
	for _, path := range policies {
		text, err := os.ReadFile(path)
		must(t, err)
		must(t, os.WriteFile(path, append(text, machinePolicy()...), 0o644))
	}
	env.Vars = append(env.Vars, "KERNEL="+machineKernel, "BOOT="+map[bool]string{false: "40s", true: "100s"}[usesKVM])
}

func TestMachineConformance(t *testing.T) {
	if !isFull() || !inScene(t) {
		return
	}
	cache := removableDir(t)
	t.Run("host", func(t *testing.T) { conform(t, rung{"vm", "", "", cache}, 7620) })
	t.Run("image", func(t *testing.T) {
		image, digest := debianLayout(t)
		conform(t, rung{"vm", image, digest, cache}, 7621)
	})
}

func TestMachineWalls(t *testing.T) {
	if !isFull() || !inScene(t) {
		return
	}
	t.Run("host", func(t *testing.T) {
		for _, name := range []string{"plain", "named", "batch", "prefix", "mcp"} {
			t.Run(name, func(t *testing.T) { holdWalls(walled(t, "vm", "", false), ways[name]) })
		}
	})
	t.Run("image", func(t *testing.T) { holdWallsInImage(t, "vm", false) })
}

// TestMachineWallsOfRoot has the walls between the host and the guest's real root.
func TestMachineWallsOfRoot(t *testing.T) {
	if isFull() && inSceneWithUsers(t) {
		holdWallsInImage(t, "vm", true)
	}
}

// TestMachineWithMocks boots nothing: scripts stand in for QEMU and the kernel.
func TestMachineWithMocks(t *testing.T) {
	t.Parallel()
	if runtime.GOARCH == "amd64" && inScene(t) {
		runScripts(t, "vm/mocked")
	}
}

// TestMachineScripts has guests that fail, and what only a whole machine can do.
func TestMachineScripts(t *testing.T) {
	if !isFull() || !inSceneWithUsers(t) {
		return
	}
	image, cache := writeLayout(t, machineImage(t)), removableDir(t)
	runScriptsWith(t, "vm", nil, func(env *testscript.Env) {
		env.Vars = append(env.Vars, "WALL=--isolation=vm", "SYSTEM=--image="+image, "XDG_CACHE_HOME="+cache)
		setUpMachineScript(t, env)
	})
}

// machineImage adds programs that need a kernel of their own.
func machineImage(t *testing.T) v1.Image {
	paths := slices.Concat(withLibraries(t, "cp", "mount", "unshare", "setpriv", "bwrap"), []string{"/usr/sbin/runc"},
		strings.Fields(outputOf(t, "sh", "-c", `
			find /usr/lib/chromium ! -type d ! -name chromedriver; dpkg -L libnss3 | grep '\.so$'
			ldd /usr/sbin/runc /usr/lib/chromium/chromium $(dpkg -L libnss3 | grep '\.so$') | grep -o '/[^ :]*'`)))
	added, err := imageOf(t, v1.Config{}, tarOfHost(t, paths)).Layers()
	must(t, err)
	image, err := mutate.AppendLayers(debianImage(t), added...)
	must(t, err)
	return image
}
