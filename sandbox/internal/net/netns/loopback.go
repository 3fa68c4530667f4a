package netns

import (
	"bufio"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"
)

// hostServersAge is how long a look at the host's servers is good for.
const hostServersAge = time.Second

// loopbackServers tells a call that was meant for a server on the host from one
// for the command's own. It only reads the kernel's tables.
type loopbackServers struct {
	pid int

	mu           sync.Mutex
	host, inJail map[uint16]bool
	read         time.Time
}

func (l *loopbackServers) onlyHostHas(port uint16) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.read) > hostServersAge {
		l.host, l.inJail, l.read = listeningPorts("self"), nil, time.Now()
	}
	if l.host[port] && !l.inJail[port] {
		l.inJail = listeningPorts(strconv.Itoa(l.pid))
	}
	return l.host[port] && !l.inJail[port]
}

func listeningPorts(process string) map[uint16]bool {
	const listening = "0A"
	ports := map[uint16]bool{}
	for _, table := range []string{"tcp", "tcp6"} {
		file, err := os.Open("/proc/" + process + "/net/" + table)
		if err != nil {
			continue
		}
		// After its heading, the table has the listeners first.
		lines := bufio.NewScanner(file)
		for lines.Scan(); lines.Scan(); {
			fields := strings.Fields(lines.Text())
			if len(fields) < 4 || fields[3] != listening {
				break
			}
			_, hex, _ := strings.Cut(fields[1], ":")
			port, _ := strconv.ParseUint(hex, 16, 16)
			ports[uint16(port)] = true
		}
		_ = file.Close()
	}
	return ports
}
