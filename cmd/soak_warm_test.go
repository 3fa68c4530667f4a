package cmd_test

import (
	"os"
	"slices"
)

// warmProject is the workspace that the warm runs share, and so their template.
const warmProject = "warm"

func (s *soak) warmStory() *story {
	st := s.calmStory(warmProject)
	st.warm = true
	return st
}

func (s *soak) startWarm() {
	s.warmBox = s.t.TempDir() + "/box"
	outputOf(s.t, "cp", binDir+"/box", s.warmBox)
	s.keepWarm()
}

// keepWarm starts a dispatcher if the last one was killed. A named box's command may just have started its own.
func (s *soak) keepWarm() {
	if len((&scratch{home: s.home}).residents("box-dispatcher")) > 0 {
		return
	}
	for st := s.warmStory(); st.box("warm").code != 0; s.filler.awaitEnd() {
		if len(st.log) == 100 {
			s.t.Errorf("box warm keeps failing:\n%s", st.log[0])
			return
		}
	}
}

func (s *soak) stopWarm() error { return s.warmStory().insist("", "warm", "--stop") }

// warmProcesses lists the dispatcher, the runners, the templates and their jails. The test has adopted them all.
func (s *soak) warmProcesses() (pids []int) {
	home := &scratch{home: s.home}
	pids = slices.Concat(home.residents("box-dispatcher"), home.residents("box-runner"))
	for _, template := range home.templates() {
		pids = append(append(pids, template), descendantsOf(template)...)
	}
	own := descendantsOf(os.Getpid())
	return slices.DeleteFunc(pids, func(pid int) bool { return !slices.Contains(own, pid) })
}

func (st *story) warmRun() error {
	st.warm, st.project = true, st.roomy+"/"+warmProject
	return st.runTask([]func() task{st.plainTask, st.plainTask, st.plainTask, st.limitTask}[st.IntN(4)]())
}
