package supervisor

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"box/policy"
	"box/sandbox/internal/jail/helper"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/monitor/limits"
	"box/sandbox/internal/workspace/worker"
)

// A scope is the set of processes that belong to a command: the whole jail, or in a named box
// those below the command's reaper. It is the same on every backend.
type scope interface {
	// prepare is the last step before the launch.
	prepare(p *process, command pid1.Launch) error
	// end is called once the command has exited or must stop. It ends the remaining processes, but
	// a named box keeps those of a command that exited. To be called again later, it sets p.endAgain.
	end(p *process)
	// kill is the last resort, for processes that outlive end.
	kill(p *process)
	// conclude takes the final measure of what the command used, and says which limits it hit.
	conclude(p *process) limits.Verdict
}

// wholeJail is the scope of a jail's only command. The jail ends with it.
type wholeJail struct{}

func (wholeJail) prepare(p *process, command pid1.Launch) error {
	var console *os.File
	for _, stream := range command.Stdio {
		if term.IsTerminal(int(stream.Fd())) {
			console = stream
		}
	}
	err := p.startKernelUnlessCanceled(console)
	if p.conn = p.commandInit(); err == nil {
		p.watch.OnFailure(p.helperFailed)
		p.watch.Start()
	}
	return err
}

func (wholeJail) end(p *process) {
	if p.watch.NoteWrites(); p.leftNothing {
		p.finished, p.outcome.ProcessesEnded = p.exited, new(0)
	} else if p.outcome.Status != nil {
		p.watch.CountOrphans(1)
		left, _ := p.procs.Running(p.pid)
		p.outcome.ProcessesEnded = &left
	}
	// A guest kernel that is short of memory may take more before it obeys.
	if p.outcome.Exceeded == limits.Memory || p.conn.Finish() != nil {
		p.init.Kill()
	}
}

func (wholeJail) kill(p *process) { p.init.Kill() }

func (wholeJail) conclude(p *process) limits.Verdict {
	if !p.finishing && p.failure == nil && !p.guestRanOutOfMemory() {
		p.failure = p.kernel.Failure()
	}
	// The disk is measured when nothing can write any more.
	if p.finished == nil {
		p.init.Stop()
	}
	if p.kernel != nil {
		p.kernel.Close()
	}
	go func() {
		for range p.events {
		}
	}()
	p.mover.Stop()
	p.gateway.Close(p.outcome.Exceeded != "" || p.outcome.Canceled != 0 || p.abandoned)
	return p.watch.Finish(p.finished)
}

// guestRanOutOfMemory blames the memory limit for a guest kernel's death, if the cgroup killed it.
func (p *process) guestRanOutOfMemory() bool {
	if !p.traits().Guest || !p.group.MemoryHit() {
		return false
	}
	p.outcome.Exceeded, p.outcome.Usage.WallMS = limits.Memory, new(time.Since(p.launched).Milliseconds())
	return true
}

// belowReaper is the scope of one command in a named box.
type belowReaper struct {
	reaper int
	watch  *limits.CommandWatch
}

func (p *process) runUnderReaper() error {
	defer p.takePolicy()()
	if p.Login != nil {
		p.setLogin(p.Login)
		defer p.setLogin(nil) // guard: a login ends with its agent
	}
	p.paused.RLock()
	// The worker brings the overlays up to date while PID 1 forks the reaper.
	awaitWorker := helper.StartCall(p.worker.Load(), worker.Begin, p.id)
	conn, ready, err := p.commandInit().Reaper()
	_, lost := awaitWorker()
	p.paused.RUnlock()
	if err != nil {
		return err
	} else if lost != nil {
		return errors.Join(lost, conn.Close())
	}
	p.watch.OnFailure(p.helperFailed)
	forget := p.procs.NoteReaper(ready.Pid)
	below := &belowReaper{reaper: ready.Pid, watch: p.watch.Begin(ready.Pid, p.Limits.CPUTime)} // guard: cpu_time in a named box
	p.scope, p.conn, p.exceeded = below, conn, below.watch.Exceeded
	err = p.supervise()
	go func() {
		if p.launched.IsZero() {
			_ = conn.Close()
		}
		for range p.events {
		}
		forget()
		_ = conn.Close()
	}()
	return err
}

func (*belowReaper) prepare(p *process, _ pid1.Launch) error {
	if traits := p.traits(); traits.Guest && !traits.Machine && p.Limits.CPUTime != policy.None {
		p.outcome.warn("on a guest kernel, a named box's cpu_time may leave out processes that outlived their parents and then ended")
	}
	return nil
}

func (b *belowReaper) end(p *process) {
	if p.exited != nil && p.outcome.Exceeded == "" && p.outcome.Canceled == 0 && !p.abandoned {
		if !p.leftNothing {
			p.watch.CountOrphans(b.reaper)
		}
		p.finished, p.outcome.ProcessesEnded = p.exited, new(0)
		return
	}
	p.procs.KillBelow(b.reaper)
	p.endAgain = time.After(lingerPause)
}

func (*belowReaper) kill(p *process) {
	p.outcome.warn("box lost track of the command's processes, and ended all those in the box")
	p.killAll()
}

// killAll does not trust a guest kernel to do it. That box stops, and its next command starts it again.
func (j *jail) killAll() {
	if j.traits().Guest || j.init.SignalAll(unix.SIGKILL) != nil {
		j.halt()
	}
}

func (b *belowReaper) conclude(p *process) limits.Verdict {
	if p.finished == nil && !p.launched.IsZero() {
		switch {
		case len(p.exceeded) > 0 || p.outcome.Exceeded != "" || p.guestRanOutOfMemory():
			p.killAll()
		case p.hasExpired():
			p.failure = errors.New("the box's time to live ended, and the command with it")
		case p.isClosing():
			p.failure = errors.New("the box was stopped, and the command with it")
		// Signal 0 only asks whether PID 1 is there. Its socket closes before its reapers die.
		case p.traits().Machine || p.commandInit().SignalAll(0) != nil:
			p.failure = p.kernel.Failure()
			p.killAll()
		default:
			// Without its reaper, the command would be out of its timeout's reach.
			b.kill(p) // guard: a reaper's death ends the box's processes
		}
		p.outcome.Usage.WallMS = new(time.Since(p.launched).Milliseconds())
	}
	p.gateway.Flush()
	return b.watch.End(p.finished)
}
