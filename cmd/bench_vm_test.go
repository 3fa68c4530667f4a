package cmd_test

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

// BenchmarkMachineStart has as its peer the same QEMU, machine and kernel line, with no devices and an init that reboots at once.
func BenchmarkMachineStart(b *testing.B) {
	if !inScene(b) {
		return
	}
	s := newScratch(b)
	run := slices.Concat([]string{"box", "run", "-q"}, machineFlags(), []string{"--"})
	// Box's monitor has a session of its own, and on a busy host the kernel shares the CPU out by session.
	compare(b, s, 5, 1, append(slices.Clip(run), "/bin/true"), append([]string{"setsid", "--wait"}, bareMonitor(s, run)...))
}

// bareMonitor takes its arguments from a monitor that box has started.
func bareMonitor(s *scratch, run []string) (args []string) {
	box := s.command(append(slices.Clip(run), "sh", "-c", "echo; cat")...)
	input, err := box.StdinPipe()
	must(s.t, err)
	output, err := box.StdoutPipe()
	must(s.t, err)
	must(s.t, box.Start())
	_, err = output.Read(make([]byte, 1))
	must(s.t, err)
	line, err := os.ReadFile("/proc/" + processesWith(s.home + "/.cache/box/vm")[0] + "/cmdline")
	must(s.t, err)
	must(s.t, input.Close())
	must(s.t, box.Wait())
	for words := strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00"); len(words) > 0; words = words[1:] {
		switch words[0] {
		case "-chardev", "-device":
			words = words[1:]
		case "-initrd":
			args, words = append(args, "-initrd", emptyInitramfs(s)), words[1:]
		default:
			args = append(args, words[0])
		}
	}
	return args
}

// rebootProgram is written out, since the guest in which KVM is measured has no compiler.
func rebootProgram(t testing.TB) []byte {
	// These load eax, edi, esi and edx for reboot(MAGIC1, MAGIC2, RESTART), and make the call.
	const code = "\xb8\xa9\x00\x00\x00" + "\xbf\xad\xde\xe1\xfe" + "\xbe\x69\x19\x12\x28" + "\xba\x67\x45\x23\x01" + "\x0f\x05"
	const address, headerSize, segmentSize = 0x400000, 64, 56
	const size = uint64(headerSize + segmentSize + len(code))
	program, err := binary.Append(nil, binary.LittleEndian, struct {
		elf.Header64
		elf.Prog64
	}{
		elf.Header64{
			Ident: [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), 1}, Type: uint16(elf.ET_EXEC), Machine: uint16(elf.EM_X86_64),
			Version: 1, Entry: address + headerSize + segmentSize, Phoff: headerSize, Ehsize: headerSize, Phentsize: segmentSize, Phnum: 1,
		},
		elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Vaddr: address, Filesz: size, Memsz: size},
	})
	must(t, err)
	return append(program, code...)
}

func emptyInitramfs(s *scratch) string {
	program := rebootProgram(s.t)
	// This is one entry of a cpio archive, whose name ends on a boundary of four bytes.
	const name = "init\x00\x00"
	header := fmt.Appendf(nil, "070701"+strings.Repeat("%08x", 13)+name, 1, 0o100755, 0, 0, 1, 0, len(program), 0, 0, 0, 0, len(name)-1, 0)
	must(s.t, os.WriteFile(s.home+"/initramfs", slices.Concat(header, program, make([]byte, -len(program)&3)), 0o644))
	return s.home + "/initramfs"
}

// BenchmarkMachineWork has the default wall as its peer. Both run in a named box, so that no boot is counted.
func BenchmarkMachineWork(b *testing.B) {
	if !inScene(b) {
		return
	}
	s := newScratch(b)
	s.shell("box create plain; box create machine " + strings.Join(machineFlags(), " "))
	defer s.shell("box rm plain machine")
	for _, job := range []struct{ name, program string }{
		{"cpu", "sum(i * i for i in range(10_000_000))"},
		{"files", "import os; d = os.urandom(8).hex(); os.mkdir(d); [open(f'{d}/{i}', 'w').write('small') for i in range(5000)]"},
	} {
		in := func(box string) []string {
			return []string{"box", "run", "-q", "--in", box, "--", "python3", "-c", job.program}
		}
		b.Run(job.name, func(b *testing.B) { compare(b, s, 3, 1, in("machine"), in("plain")) })
	}
}
