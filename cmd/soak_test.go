package cmd_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

var (
	soakRuns    = flag.Int("soak.runs", 120, "how many commands the soak runs in jails")
	soakWorkers = flag.Int("soak.workers", 6, "how many of the soak's stories go on at once")
	soakSeed    = flag.Uint64("soak.seed", 1, "chooses the soak's stories and kills")
)

// soakSetUp gives box a small disk that nothing else uses, and a network that leads nowhere. Mounts are shared
// within the namespace, so that one that box lets out would show. Before Linux 6.6 a tmpfs cannot be an ordinary
// user's store, so the test VM brings a disk.
const soakSetUp = `
ip link set lo up
if [ -n "$BOX_TEST_SMALL_DISK" ]; then
	mount --bind "$BOX_TEST_SMALL_DISK" "$SOAK_DISK"
else
	mount -t tmpfs -o size=256m,nr_inodes=$SOAK_INODES,mode=700 soak "$SOAK_DISK"
fi
mount --make-rshared /
exec "$@"`

// soakDisk is "" outside the soak's mount namespace.
var soakDisk = os.Getenv("SOAK_DISK")

// onSoakDisk reports whether the caller has that disk. If not, it has just been run again with it.
func onSoakDisk(t *testing.T) bool {
	if soakDisk != "" {
		return true
	}
	args := []string{"--mount", "--net", "sh", "-ec", soakSetUp, "-"}
	if os.Geteuid() != 0 {
		args = slices.Concat([]string{"--map-current-user", "--keep-caps"}, args, []string{"setpriv", "--inh-caps=-all", "--ambient-caps=-all"})
	}
	self, err := os.Executable()
	must(t, err)
	args = append(args, self, "-test.run=^"+t.Name()+"$")
	for _, name := range []string{"test.v", "test.timeout", "soak.runs", "soak.workers", "soak.seed"} {
		args = append(args, "-"+name+"="+flag.Lookup(name).Value.String())
	}
	again := exec.Command("unshare", args...)
	again.Env = append(os.Environ(), "SOAK_DISK="+t.TempDir(), fmt.Sprint("SOAK_INODES=", 4000+200**soakWorkers),
		"BOX_TEST_BINARY="+binDir+"/box", "PATH="+searchPath())
	again.Stdout, again.Stderr = prefixed{}, prefixed{}
	must(t, again.Run())
	return false
}

// prefixed passes the inner test's lines on as they come, where `go test` cannot take them for its own.
type prefixed struct{}

func (prefixed) Write(text []byte) (int, error) {
	for line := range strings.Lines(string(text)) {
		fmt.Print("| ", line)
	}
	return len(text), nil
}

// soak is what the stories share: one store, its disk, and the processes that last.
type soak struct {
	t *testing.T
	// home is on the small disk, and roomy is not.
	home, roomy, state string
	filler             filler
	ledger             *ledger
	residents          *residents
	server             *soakServer
	runs, failures     atomic.Int64
	// warmBox is a copy of the binary, so that the dispatcher takes only the commands that are meant to be warm.
	warmBox   string
	warmKills fault
	// site is the URL of a server that answers with the path it was asked for.
	site string

	mu     sync.Mutex
	counts map[string]int
	// took holds how long each kind of command lately takes, so that kills fall all over it.
	took map[string]time.Duration
}

func newSoak(t *testing.T) *soak {
	s := &soak{t: t, home: soakDisk + "/home", roomy: t.TempDir(), counts: map[string]int{}, took: map[string]time.Duration{}}
	s.state = s.home + "/.local/state/box"
	must(t, os.MkdirAll(s.state+"/active", 0o700))
	s.ledger = openLedger(t, s.state)
	return s
}

// between does something again and again, each time after some runs for each worker. It goes by
// the count of runs, so that the share that meets a fault is the same on any machine.
func (s *soak) between(fewest, most int, act func(*rand.Rand)) (stop func()) {
	var stopped atomic.Bool
	var acting sync.WaitGroup
	random := rand.New(rand.NewPCG(*soakSeed, 0))
	acting.Go(func() {
		for {
			goal := s.runs.Load() + int64(*soakWorkers*(fewest+random.IntN(most-fewest+1)))
			for ; s.runs.Load() < goal; time.Sleep(20 * time.Millisecond) {
				if stopped.Load() {
					return
				}
			}
			act(random)
		}
	})
	return func() { stopped.Store(true); acting.Wait() }
}

func (s *soak) count(what string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts[what]++
}

// story is a few commands in a workspace of their own. Its number and the seed decide all but the timing.
type story struct {
	*soak
	*rand.Rand
	name, project string
	// calm stories kill nothing, and warm ones use warmBox.
	calm, warm bool
	log        []string
}

func (s *soak) newStory(number uint64) *story {
	st := &story{soak: s, Rand: rand.New(rand.NewPCG(*soakSeed, number)), name: fmt.Sprint("story", number)}
	// With the store on the same disk an apply renames, and else it copies.
	st.project = []string{soakDisk, s.roomy}[st.IntN(2)] + "/" + st.name
	st.warm = st.IntN(4) == 0
	return st
}

func (s *soak) calmStory(name string) *story {
	st := s.newStory(0)
	st.name, st.project, st.calm, st.warm = name, s.roomy+"/"+name, true, false
	must(s.t, os.MkdirAll(st.project, 0o755))
	return st
}

var plots = []struct {
	percent int
	tell    func(*story) error
}{
	{12, (*story).plainRun}, {6, (*story).limitHit}, {3, (*story).download}, {22, (*story).warmRun},
	{9, (*story).heldChanges}, {3, (*story).besideHost}, {4, (*story).changesAtOnce}, {1, (*story).collect},
	{3, (*story).namedBox}, {10, (*story).residentCommand}, {3, (*story).batch}, {10, (*story).residentJob},
	{4, (*story).servedSandbox}, {10, (*story).servedCode},
}

func (st *story) tell() error {
	st.prepare(func() error { return os.Mkdir(st.project, 0o755) })
	defer os.RemoveAll(st.project)
	pick, plot := st.IntN(100), 0
	for ; pick >= plots[plot].percent; plot++ {
		pick -= plots[plot].percent
	}
	return plots[plot].tell(st)
}

// Whatever is killed and however full the disk, receipts are right, no file is lost and nothing is left.
func TestSoak(t *testing.T) {
	if !onSoakDisk(t) {
		return
	}
	const mostFailures = 10
	s, began := newSoak(t), time.Now()
	go func() {
		for range time.Tick(500 * time.Millisecond) {
			s.ledger.reapOrphans()
		}
	}()
	s.residents, s.server, s.site = startResidents(s), startSoakServer(s), startSite(t)
	s.startWarm()
	stopFilling, stopKilling := s.filler.start(s), s.startSharedKills()
	var stories atomic.Uint64
	var workers sync.WaitGroup
	for range *soakWorkers {
		workers.Go(func() {
			for s.runs.Load() < int64(*soakRuns) && s.failures.Load() < mostFailures {
				st := s.newStory(stories.Add(1))
				if err := st.tell(); err != nil {
					s.failures.Add(1)
					t.Errorf("%s of seed %d: %v\n%s", st.name, *soakSeed, err, strings.Join(st.log, "\n"))
				}
			}
		})
	}
	workers.Wait()
	stopFilling()
	stopKilling()
	if err := errors.Join(s.server.end(), s.stopWarm()); err != nil {
		t.Error(err)
	}
	for _, leak := range slices.Concat(s.residents.stop(), s.clearStore(), s.ledger.leaks(patience)) {
		t.Error("leak: " + leak)
	}
	t.Logf("%d runs in %d stories, %d at a time, in %v", s.runs.Load(), stories.Load(), *soakWorkers, time.Since(began).Round(time.Second))
	for _, what := range slices.Sorted(maps.Keys(s.counts)) {
		t.Logf("%6d %s", s.counts[what], what)
	}
}

// clearStore drops every run, as a user would, which must leave the store empty.
func (s *soak) clearStore() (problems []string) {
	st := s.calmStory("last")
	runs, _ := os.ReadDir(s.state + "/runs")
	for _, run := range runs {
		if _, err := os.Stat(s.state + "/runs/" + run.Name() + "/receipt.json"); err != nil {
			s.count("runs left without a receipt, for gc")
		}
		s.age(run.Name())
	}
	// A kill can leave the note of a box's time to live, which goes when that has come.
	notes, _ := filepath.Glob(s.state + "/expiry/*")
	for _, note := range notes {
		s.count("notes of an expiry left without a box, for gc")
		must(s.t, os.Rename(note, s.state+"/expiry/1"+filepath.Ext(note)))
	}
	if err := st.insist("", "gc", "--older-than", "1h"); err != nil {
		return []string{err.Error()}
	}
	return nil
}

// age lets the next gc take a run.
func (s *soak) age(id string) {
	past := time.Now().Add(-2 * time.Hour)
	for _, path := range []string{"/receipt.json", ""} {
		_ = os.Chtimes(s.state+"/runs/"+id+path, past, past) // not every run was stored
	}
}

func TestSoakNoticesWhatIsWrong(t *testing.T) {
	if !onSoakDisk(t) {
		return
	}
	s := newSoak(t)
	st := s.calmStory("planted")
	files := st.newFiles()
	ended := st.box("run", "--", "sh", "-c", "echo one; exit 3")
	must(t, ended.judge(printed("one\n", 3)...))
	must(t, files.areIn(st.project))
	must(t, os.Remove(st.project+"/d0/keep"))
	for what, err := range map[string]error{
		"a lost file": files.areIn(st.project), "other output": ended.judge(printed("two\n", 3)...), "another exit code": ended.judge(printed("one\n", 4)...),
	} {
		if err == nil {
			t.Errorf("%s went unnoticed", what)
		}
	}

	// A run that is still going has all that a leak would.
	r := startShellLine(t, &scratch{t: t, project: st.project, home: s.home}, "echo ready; exec sleep 100")
	want := []string{"process ", "/active/", "inodes"}
	if expectsCgroup() {
		want = append(want, "cgroup ")
	}
	if os.Geteuid() == 0 {
		must(t, syscall.Mount("planted", st.project+"/d1", "tmpfs", 0, "size=4k"))
		defer syscall.Unmount(st.project+"/d1", 0) //nolint:errcheck // the folder's removal fails too
		want = append(want, "mount ")
	}
	leaks := strings.Join(s.ledger.leaks(0), "\n")
	for _, word := range want {
		if !strings.Contains(leaks, word) {
			t.Errorf("no leak has %q:\n%s", word, leaks)
		}
	}
	must(t, r.Process.Signal(syscall.SIGTERM))
	r.finish(t, "status=canceled")
}
