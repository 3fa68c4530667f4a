package cmd_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"
)

// sceneSetUp makes a network that leads nowhere. Its "outside" is two ranges that
// are reserved for documentation, and the servers there are this process's.
// It hides /dev/kvm, which can hang on a machine that is itself virtual.
const sceneSetUp = `
ip link set lo up
ip route add local 203.0.113.0/24 dev lo
ip -6 route add local 2001:db8::/64 dev lo
echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start
echo 1 >/proc/sys/net/ipv6/ip_nonlocal_bind
printf 'nameserver 127.0.0.1\nsearch corp.test\n' >$SCENE/resolv.conf
echo '127.0.0.1 localhost' >$SCENE/hosts
mount --bind $SCENE/resolv.conf /etc/resolv.conf
mount --bind $SCENE/hosts /etc/hosts
[ ! -e /dev/kvm ] || [ -n "$BOX_TEST_KVM" ] || mount --bind $SCENE/hosts /dev/kvm
exec "$@"`

// usersSetUp gives an ordinary user's scene subordinate ids of its own. The host's root is not mapped there, so newuidmap is
// replaced by a copy that is setuid to the scene's root.
const usersSetUp = `
mount() { setpriv --reuid 0 mount "$@"; }
echo "$(id -u):100000:65536" >$SCENE/subuid
mount --bind $SCENE/subuid /etc/subuid
mount --bind $SCENE/subuid /etc/subgid
for tool in newuidmap newgidmap; do
	install -o 0 -g 0 -m 4755 /usr/bin/$tool $SCENE/$tool
	mount --bind $SCENE/$tool /usr/bin/$tool
done`

// scene is the folder of the servers' files and logs, or "" outside the scene.
var scene = os.Getenv("SCENE")

var serversStarted = sync.OnceValue(startServers)

// inScene reports whether the caller is in the scene. If not, it has just been run again there.
func inScene(t testing.TB) bool {
	t.Helper()
	return enterScene(t, false)
}

// inSceneWithUsers is inScene for multi-user images. An ordinary user needs 170,000 subordinate ids for it.
func inSceneWithUsers(t testing.TB) bool {
	t.Helper()
	return enterScene(t, os.Geteuid() != 0)
}

func enterScene(t testing.TB, mapsUsers bool) bool {
	t.Helper()
	if scene != "" {
		must(t, serversStarted())
		return true
	}
	args := []string{"--net", "--mount", "sh", "-ec", sceneSetUp, "-"}
	if mapsUsers {
		args = []string{"--map-auto", "--net", "--mount", "sh", "-ec", usersSetUp + sceneSetUp, "-"}
	}
	if os.Geteuid() != 0 {
		args = append([]string{"--map-current-user", "--keep-caps"}, append(args, "setpriv", "--inh-caps=-all", "--ambient-caps=-all")...)
	}
	self, err := os.Executable()
	must(t, err)
	pattern := "^" + regexp.QuoteMeta(t.Name()) + "$"
	_, isBenchmark := t.(*testing.B)
	if _, below, ok := strings.Cut(flag.Lookup("test.run").Value.String(), "/"); ok {
		pattern += "/" + below
	}
	if args = append(args, self, "-test.run="+pattern); isBenchmark {
		args = append(args, "-test.run=^$", "-test.bench="+pattern, "-test.benchtime=1x")
	}
	again := exec.Command("unshare", args...)
	again.Env = append(os.Environ(), "SCENE="+removableDir(t), "BOX_TEST_BINARY="+binDir+"/box", "PATH="+searchPath())
	output, err := again.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	if isBenchmark {
		fmt.Printf("%s", strings.Join(regexp.MustCompile(`(?m)^Benchmark.*\n`).FindAllString(string(output), -1), ""))
		t.SkipNow() // its figures are printed
	}
	return false
}

// Network scripts also have $SCENE, and the caller trusts the servers' authority.
func TestNetwork(t *testing.T) {
	if !inScene(t) {
		return
	}
	runScripts(t, "network")
	if isFull() {
		runScripts(t, "network/full")
	}
}
