// Package stdio connects the caller's streams to the command's. The command never holds
// a descriptor of the caller's: through /proc/self/fd it could reopen a file for writing, and it could
// type into a real terminal. It gets box's own pipes or pty, or the supervisor's read-only view of a file.
package stdio

import (
	"bytes"
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"box/receipt"
)

// Options describes the caller's streams. Any of them may be nil.
type Options struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Descriptors are more of the caller's, by the numbers that the command gets them at.
	Descriptors map[int]*os.File
	// Size gives the command a pty for all its streams, though the caller has no terminal. It may be nil.
	Size *Size
	// Capture puts the output in the receipt instead.
	Capture bool
	// Limit bounds the output, unless it is negative. With Truncate, the rest is dropped and Exceeded stays open.
	Limit    int64
	Truncate bool
	// LeavesProcesses is true in a named box, where background processes may keep the command's outputs open after it ends.
	LeavesProcesses bool
}

// Streams carries one command's input and output.
type Streams struct {
	// Jail holds the command's ends.
	Jail [3]*os.File
	// NullStdin is true when the command should read /dev/null, not Jail[0]:
	// tools such as ripgrep take an empty pipe for their input.
	NullStdin bool
	// InputFile is Stdin, if that is a file which the supervisor may show in place of Jail[0]. Nothing then feeds that pipe, until PipeFile.
	InputFile *os.File
	// Terminal is nil unless one of the caller's streams is a terminal.
	Terminal *Terminal
	// OnBroken is told when the reader of an output has gone, with that read end's place in ForSupervisor.
	OnBroken func(place int)
	// Exceeded closes when the output passes its limit.
	Exceeded <-chan struct{}

	options        Options
	budget         *budget
	stdout, stderr *output
	outputs        []*output
	merged         bool
	input          *input
	descriptors    []descriptor
	pumping        sync.WaitGroup
	// commandEnded is nil unless Options.LeavesProcesses is set. It tells the pumps not to wait for the end of the pipe.
	commandEnded *stopper
}

// Open makes the command's ends. Nothing flows until Start.
func Open(options Options) (*Streams, error) {
	if options.Capture {
		options.Stdout, options.Stderr = &bytes.Buffer{}, &bytes.Buffer{}
	}
	s := &Streams{options: options, budget: newBudget(options.Limit), merged: sameDestination(options.Stdout, options.Stderr)}
	if !options.Truncate {
		s.Exceeded = s.budget.exceeded
	}
	if options.LeavesProcesses {
		var err error
		if s.commandEnded, err = newStopper(); err != nil {
			return nil, err
		}
	}
	s.stdout, s.stderr = s.newOutput(options.Stdout), s.newOutput(options.Stderr)
	if err := errors.Join(s.openTerminal(), s.openOutputs(), s.openInput(), s.openDescriptors()); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func terminalOf(stream any) *os.File {
	if file, ok := stream.(*os.File); ok && file != nil && term.IsTerminal(int(file.Fd())) {
		return file
	}
	return nil
}

// sameDestination reports whether two streams lead to one place, where their order matters.
func sameDestination(a, b any) bool {
	first, second := statOf(a), statOf(b)
	if first == nil || second == nil {
		return a != nil && a != io.Discard && comparesEqual(a, b)
	}
	return first.Dev == second.Dev && first.Ino == second.Ino && !isNull(first)
}

// comparesEqual is ==, but returns false where that would panic on a type that is not comparable.
func comparesEqual(a, b any) (equal bool) {
	defer func() { _ = recover() }()
	return a == b
}

func statOf(stream any) *unix.Stat_t {
	var stat unix.Stat_t
	if file, ok := stream.(*os.File); ok && unix.Fstat(int(file.Fd()), &stat) == nil {
		return &stat
	}
	return nil
}

func isNull(stat *unix.Stat_t) bool {
	return stat.Mode&unix.S_IFMT == unix.S_IFCHR && stat.Rdev == unix.Mkdev(1, 3)
}

// openPty feeds the pty from Stdin, and passes all that it prints to Stdout.
func (s *Streams) openPty() (err error) {
	if s.Terminal, err = newTerminal(); err != nil {
		return err
	}
	t := s.Terminal
	t.typed, s.stdout.from, s.merged, s.Jail = s.options.Stdin, t.master, true, [3]*os.File{t.slave, t.slave, t.slave}
	return t.SetSize(*s.options.Size)
}

func (s *Streams) openTerminal() (err error) {
	if s.options.Size != nil {
		return s.openPty()
	}
	keyboard := terminalOf(s.options.Stdin)
	screen, shown := terminalOf(s.options.Stdout), s.stdout
	if screen == nil {
		screen, shown = terminalOf(s.options.Stderr), s.stderr
	}
	if screen == nil && keyboard == nil {
		return nil
	}
	if screen == nil {
		// A prompt on /dev/tty still has to be seen.
		screen, shown = keyboard, s.newOutput(keyboard)
	}
	if s.Terminal, err = openTerminal(keyboard, screen, shown == s.stdout); err != nil {
		return err
	}
	shown.from = s.Terminal.master
	for _, o := range s.outputs {
		o.screenLock = &s.Terminal.screenLock
	}
	for i, attached := range []bool{keyboard != nil, shown == s.stdout, shown == s.stderr} {
		if attached {
			s.Jail[i] = s.Terminal.slave
		}
	}
	return nil // guard: box's own pty
}

func (s *Streams) openOutputs() (err error) {
	if s.Jail[1] == nil {
		if s.stdout.from, s.Jail[1], err = os.Pipe(); err != nil {
			return err
		}
	}
	if s.merged {
		s.Jail[2] = s.Jail[1]
	}
	if s.Jail[2] == nil {
		s.stderr.from, s.Jail[2], err = os.Pipe()
	}
	return err
}

func (s *Streams) openInput() (err error) {
	if s.Jail[0] != nil {
		return nil
	}
	stat := statOf(s.options.Stdin) // guard: box's own pipe for a file
	s.NullStdin = s.options.Stdin == nil || stat != nil && isNull(stat)
	s.InputFile = s.inputFile(stat)
	if s.input, err = newInput(s.options.Stdin); err == nil {
		s.Jail[0] = s.input.jailEnd
	}
	return err
}

// Start lets the streams flow. Call it once the supervisor holds the command's ends.
func (s *Streams) Start() {
	s.closeOutputEnds()
	for _, o := range s.outputs {
		if o.from != nil {
			s.pumping.Go(o.pump)
		}
	}
	if s.input != nil && !s.NullStdin && s.InputFile == nil {
		s.input.start()
	}
	for _, d := range s.descriptors {
		if d.input != nil {
			d.input.start()
		}
	}
	if s.Terminal != nil {
		s.Terminal.start()
	}
}

func (s *Streams) closeOutputEnds() {
	for _, end := range s.Jail[1:] {
		_ = end.Close()
	}
	for _, d := range s.descriptors {
		if d.input == nil {
			_ = d.jailEnd.Close()
		}
	}
	if s.Terminal != nil {
		_ = s.Terminal.slave.Close()
	}
}

// ForSupervisor lists the command's ends, the keyboard if there is one, and with LeavesProcesses the
// read ends, which the supervisor drains so that background processes do not get SIGPIPE.
func (s *Streams) ForSupervisor() []*os.File {
	files := s.Jail[:]
	if s.Terminal.CanAsk() {
		files = append(files, s.Terminal.Keyboard)
	}
	for _, o := range s.outputs {
		if o.from != nil && s.options.LeavesProcesses {
			place := len(files)
			files, o.broken = append(files, o.from), func() { s.OnBroken(place) }
		}
	}
	return files
}

// Drained closes when all of the output was passed on. Call it once the command has ended.
func (s *Streams) Drained() <-chan struct{} {
	if s.commandEnded != nil {
		s.commandEnded.signal()
	}
	drained := make(chan struct{})
	go func() {
		s.pumping.Wait()
		close(drained)
	}()
	return drained
}

// Close restores the terminal, and leaves the input that the command did not read to the caller.
func (s *Streams) Close() {
	s.closeOutputEnds()
	if s.input != nil {
		s.input.close()
	}
	for _, d := range s.descriptors {
		if d.input != nil {
			d.input.close()
		}
	}
	if s.Terminal != nil {
		s.Terminal.close()
	}
	for _, o := range s.outputs {
		_ = o.from.Close()
	}
	if s.commandEnded != nil {
		s.commandEnded.close()
	}
}

// PassedLimit reports whether the command has printed more than the limit.
func (s *Streams) PassedLimit() bool {
	select {
	case <-s.budget.exceeded:
		return true
	default:
		return false
	}
}

// Output describes what was passed on, and what went wrong with it.
func (s *Streams) Output() (receipt.Output, []string) {
	var warnings []string
	for _, o := range s.outputs {
		if warning := o.warning(); warning != "" {
			warnings = append(warnings, warning)
		}
	}
	return receipt.Output{
		Stdout: s.stdout.describe(s.options.Capture), Stderr: s.stderr.describe(s.options.Capture), Merged: s.merged,
	}, warnings
}
