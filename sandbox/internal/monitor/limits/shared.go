package limits

import (
	"bufio"
	"fmt"
	"os"
	"strconv"
	"strings"
)

var pageSize = int64(os.Getpagesize())

// sharedMeter estimates the shared memory that the command has filled. A shared page outlives the process that
// touched it, and then shows in no figure that an ordinary user may read. But it raised the host's shared memory
// and cost the command a page fault, so the meter counts what did both at the same time.
type sharedMeter struct {
	filled int64
	// host is the host's shared memory at the last sample, and lowest its least during the run.
	host, lowest int64
	faults       int64
	// The two are not read at one instant, so what one is ahead by is kept for one more sample.
	spareRise, spareTouched int64
}

func (s *sharedMeter) note(host int64, procs []process) {
	var faults int64
	for _, p := range procs {
		faults += p.faults
	}
	rise, touched := max(0, host-s.host), max(0, faults-s.faults)*pageSize
	both := min(rise+s.spareRise, touched+s.spareTouched) // guard: another program's shared memory
	s.spareRise, s.spareTouched = min(rise, rise+s.spareRise-both), min(touched, touched+s.spareTouched-both)
	s.host, s.lowest, s.faults = host, min(s.lowest, host), faults
	s.filled = min(s.filled+both, s.hostGrowth())
}

func (s *sharedMeter) hostGrowth() int64 { return s.host - s.lowest }

// sharedRegions returns the size of the shared anonymous regions and System V segments that are mapped, and by whom.
func (p *Procs) sharedRegions(procs []process) (size int64, holders map[int]bool) {
	holders = map[int]bool{}
	// A region keeps all its pages while any part is mapped, so its size is the furthest offset in view.
	sizes := map[string]int64{}
	for _, proc := range procs {
		file, err := p.open(strconv.Itoa(p.liveTask(proc))+"/maps", 0)
		if err != nil {
			continue
		}
		for lines := bufio.NewScanner(file); lines.Scan(); {
			if region, reach := parseSharedRegion(lines.Text()); reach > 0 {
				sizes[region], holders[proc.pid] = max(sizes[region], reach), true
			}
		}
		_ = file.Close()
	}
	for _, reach := range sizes {
		size += reach
	}
	return size, holders
}

// parseSharedRegion reads a line of /proc/PID/maps. reach is 0 for any other kind of mapping.
func parseSharedRegion(line string) (region string, reach int64) {
	if !strings.Contains(line, " /dev/zero (deleted)") && !strings.Contains(line, " /SYSV") && !strings.Contains(line, " [anon_shmem:") {
		return "", 0
	}
	var from, to, offset int64
	var access, device, number string
	if _, err := fmt.Sscanf(line, "%x-%x %s %x %s %s", &from, &to, &access, &offset, &device, &number); err != nil {
		return "", 0
	}
	return device + " " + number, offset + to - from
}
