package limits

import "time"

// Usage is a named box's, at one moment.
type Usage struct {
	CPU          time.Duration
	Memory, Disk int64
}

// Usage counts resident pages, and takes the disk's last measure where a new one would be slow.
func (w *Watch) Usage() (used Usage) {
	first, procs := w.jail.Procs.list()
	used.CPU = new(cpuCounter).sum(first, procs)
	for _, p := range procs {
		used.Memory += p.resident
	}
	w.disk.measureIfCheap()
	w.disk.mu.Lock()
	defer w.disk.mu.Unlock()
	used.Disk = w.disk.used
	return used
}
