package cmd

import (
	"os"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// namedDescriptors returns those of the caller's descriptors that the arguments name, as a shell does for <(…) and >(…).
func namedDescriptors(args []string) map[int]*os.File {
	line := strings.Join(args, " ")
	if !strings.Contains(line, "/fd/") { // most starts need not compile the pattern
		return nil
	}
	named := map[int]*os.File{}
	// The path may follow a short option, as in -f/dev/fd/63, but may not end a longer path.
	for _, match := range regexp.MustCompile(`(?:^|[^\w./-]|(?:^| )-\w+)(?:/dev|/proc/self)/fd/([1-9]\d{0,8})\b`).FindAllStringSubmatch(line, -1) {
		number, _ := strconv.Atoi(match[1]) // the pattern has only digits
		// Box opens all its own with close-on-exec, and one that it inherited cannot have that.
		flags, err := unix.FcntlInt(uintptr(number), unix.F_GETFD, 0)
		if number > 2 && named[number] == nil && err == nil && flags&unix.FD_CLOEXEC == 0 { // guard: box's own descriptors stay outside
			named[number] = os.NewFile(uintptr(number), "/dev/fd/"+match[1])
		}
	}
	return named
}
