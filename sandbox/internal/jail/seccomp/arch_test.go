package seccomp

import (
	"encoding/binary"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	seccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"box/policy"
)

// These tests run the compiled program in an interpreter, so any machine can check arm64's.

// x32Bit marks the calls of x86-64's 32-bit-pointer ABI.
const x32Bit = 0x40000000

const (
	passes   = unix.SECCOMP_RET_ALLOW
	notifies = unix.SECCOMP_RET_USER_NOTIF
)

type architecture struct {
	name    string
	library seccomp.ScmpArch
	// audit is what the kernel calls it, and audit32 its 32-bit ABI.
	audit, audit32 uint32
}

var (
	amd64 = architecture{"amd64", seccomp.ArchAMD64, unix.AUDIT_ARCH_X86_64, unix.AUDIT_ARCH_I386}
	arm64 = architecture{"arm64", seccomp.ArchARM64, unix.AUDIT_ARCH_AARCH64, unix.AUDIT_ARCH_ARM}
)

// numbers are x/sys's, which come from the kernel's headers and not from libseccomp.
func (a architecture) numbers(t *testing.T) map[string]uint32 {
	dir, err := exec.Command("go", "list", "-f", "{{.Dir}}", "golang.org/x/sys/unix").Output()
	must(t, err)
	source, err := os.ReadFile(strings.TrimSpace(string(dir)) + "/zsysnum_linux_" + a.name + ".go")
	must(t, err)
	numbers := map[string]uint32{}
	for _, found := range regexp.MustCompile(`SYS_(\w+) += (\d+)`).FindAllStringSubmatch(string(source), -1) {
		number, err := strconv.Atoi(found[2])
		must(t, err)
		numbers[strings.ToLower(found[1])] = uint32(number)
	}
	if len(numbers) < 300 {
		t.Fatalf("found only %d calls for %s", len(numbers), a.name)
	}
	return numbers
}

// compiled is a filter for one architecture.
type compiled struct {
	architecture
	t       *testing.T
	machine *bpf.VM
	numbers map[string]uint32
}

func (a architecture) compile(t *testing.T, p *policy.Policy) compiled {
	program, err := seccomp.NewFilter(seccomp.ActNotify)
	must(t, err)
	defer program.Release()
	if a.name != runtime.GOARCH {
		must(t, program.AddArch(a.library))
		must(t, program.RemoveArch(seccomp.ArchNative))
	}
	code, err := assemble(program, a.library, seccomp.ActNotify, seccomp.ActNotify, rules(p, true))
	must(t, err)
	return compiled{a, t, interpreter(t, code), a.numbers(t)}
}

func interpreter(t *testing.T, code []byte) *bpf.VM {
	raw := make([]bpf.RawInstruction, len(code)/unix.SizeofSockFilter)
	_, err := binary.Decode(code, binary.LittleEndian, raw)
	must(t, err)
	instructions, _ := bpf.Disassemble(raw) // NewVM or Run refuses one that is left raw
	machine, err := bpf.NewVM(instructions)
	must(t, err)
	return machine
}

// eachArchitecture leaves out amd64 on arm64, where number drops the calls that only amd64 has.
func eachArchitecture(t *testing.T, p *policy.Policy, test func(*testing.T, compiled)) {
	for _, a := range []architecture{amd64, arm64} {
		if a == arm64 || a.name == runtime.GOARCH {
			t.Run(a.name, func(t *testing.T) { test(t, a.compile(t, p)) })
		}
	}
}

func (c compiled) verdict(abi, number uint32, args ...uint64) int {
	// This is struct seccomp_data. The interpreter is for packets, so each word is big-endian.
	words := [16]uint32{number, abi}
	for i, arg := range args {
		words[4+2*i], words[5+2*i] = uint32(arg), uint32(arg>>32)
	}
	data, err := binary.Append(nil, binary.BigEndian, words)
	must(c.t, err)
	verdict, err := c.machine.Run(data)
	must(c.t, err)
	return verdict
}

func (c compiled) expect(want int, name string, args ...uint64) {
	c.t.Helper()
	number, exists := c.numbers[name]
	if got := c.verdict(c.audit, number, args...); got != want || !exists {
		c.t.Errorf("%s%#x (exists: %v) gets %#x, want %#x", name, args, exists, got, want)
	}
}

func TestEveryNumberGetsItsTablesVerdict(t *testing.T) {
	eachArchitecture(t, policy.Default(), func(t *testing.T, c compiled) {
		names := map[uint32]string{}
		for name, number := range c.numbers {
			names[number] = name
		}
		for call := range uint32(1024) {
			name, want := names[call], notifies
			switch _, known := number(name); {
			case slices.ContainsFunc(guarded, func(g guard) bool { return slices.Contains(g.names(), name) }):
				continue
			case name == opaqueClone:
				want = unix.SECCOMP_RET_ERRNO | int(unix.ENOSYS)
			case known && inAny(allowed, name):
				want = passes
			}
			if got := c.verdict(c.audit, call); got != want {
				t.Errorf("call %d (%s) gets %#x, want %#x", call, name, got, want)
			}
			// The listener goes by libseccomp's name for the number.
			if listed, err := seccomp.ScmpSyscall(call).GetNameByArch(c.library); err == nil && name != "" && listed != name {
				t.Errorf("call %d is %s to the kernel and %s to libseccomp", call, name, listed)
			}
		}
	})
}

func TestOtherABIsNeverPass(t *testing.T) {
	eachArchitecture(t, policy.Default(), func(t *testing.T, c compiled) {
		for call := range uint32(1024) {
			if c.verdict(c.audit32, call) != notifies || c.verdict(c.audit, call|x32Bit) != notifies {
				t.Errorf("call %d of another ABI does not reach the listener", call)
			}
		}
	})
}

func TestGuardsReadTheRightArguments(t *testing.T) {
	const high = 1 << 32
	eachArchitecture(t, policy.Default(), func(_ *testing.T, c compiled) {
		// The two differ in the order of clone's last arguments, and both have the flags first.
		c.expect(passes, "clone", unix.CLONE_VM|unix.CLONE_THREAD, newNamespaces, newNamespaces, newNamespaces, newNamespaces)
		c.expect(notifies, "clone", unix.CLONE_NEWUSER)
		c.expect(passes, "unshare", unix.CLONE_FILES)
		c.expect(notifies, "unshare", unix.CLONE_NEWTIME)
		c.expect(passes, "ioctl", 0, unix.TIOCGWINSZ)
		c.expect(notifies, "ioctl", 0, unix.TIOCSTI)
		c.expect(notifies, "ioctl", 0, high|unix.TIOCLINUX)
		c.expect(passes, "socket", unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE)
		c.expect(notifies, "socket", unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_NETFILTER)
		c.expect(notifies, "socket", high|unix.AF_VSOCK)
		c.expect(passes, "socketpair", unix.AF_UNIX)
		c.expect(notifies, "socketpair", unix.AF_TIPC)
		c.expect(passes, "personality", personaNoRandom)
		c.expect(notifies, "personality", 0x400000) // READ_IMPLIES_EXEC
		c.expect(passes, "seccomp", unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC)
		c.expect(notifies, "seccomp", unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
	})
}

func TestPolicyChangesReachEachArchitecture(t *testing.T) {
	p := policy.Default()
	p.Audit, p.Image = true, "debian"
	// arm64 has neither iopl nor fork, and one policy must serve both.
	p.Syscalls = policy.Syscalls{Allow: []string{"mount", "iopl"}, Deny: []string{"uname", "fork"}}
	eachArchitecture(t, p, func(_ *testing.T, c compiled) {
		c.expect(passes, "mount")
		c.expect(unix.SECCOMP_RET_ERRNO, "fchownat")
		c.expect(passes, "newfstatat", 0, 0, 0, unix.AT_EMPTY_PATH)
		c.expect(passes, "statx", 0, 0, unix.AT_EMPTY_PATH)
		for _, name := range []string{"uname", "execve", "openat", "newfstatat", "statx", "faccessat", "mkdirat", "unlinkat"} {
			c.expect(notifies, name)
		}
	})
}

// A call that only arm64 had would be in no table, and a group of amd64's calls would not hold there.
func TestTablesCoverArm64(t *testing.T) {
	onAmd64, onArm64 := amd64.numbers(t), arm64.numbers(t)
	for name := range onArm64 {
		// That one marks a range of numbers, and is no call.
		if _, shared := onAmd64[name]; !shared && name != "arch_specific_syscall" {
			t.Errorf("only arm64 has %s", name)
		}
	}
	for _, g := range slices.Concat(allowed, refused, assisted, []group{faked}) {
		if !slices.ContainsFunc(g.names(), func(name string) bool { _, exists := onArm64[name]; return exists }) {
			t.Errorf("arm64 has none of: %s", g.calls)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
