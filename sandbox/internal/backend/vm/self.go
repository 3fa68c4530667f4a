package vm

/*
#define _GNU_SOURCE
#include <link.h>

struct search { int skip; const char *name; };

static int visit(struct dl_phdr_info *info, size_t size, void *data)
{
	struct search *search = data;
	return search->skip-- == 0 && (search->name = info->dlpi_name);
}

static const char *loaded_object(int index)
{
	struct search search = {index, 0};
	dl_iterate_phdr(visit, &search);
	return search.name;
}

static unsigned long long read_counter(void)
{
#ifdef __x86_64__
	return __builtin_ia32_rdtsc();
#else
	return 0;
#endif
}
*/
import "C"

import (
	"path/filepath"
	"time"
)

// libraries lists the loader and the libraries of this process. A static build has none.
func libraries() (paths []string) {
	for i := C.int(0); C.loaded_object(i) != nil; i++ {
		if path := C.GoString(C.loaded_object(i)); filepath.IsAbs(path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// counterKHz measures the rate of the time stamp counter, which an emulator passes on to its guest.
func counterKHz() int64 {
	// A reading counts only if this thread was not interrupted during it.
	read := func() (ticks uint64, at time.Time) {
		for patience := time.Microsecond; ; patience += time.Microsecond {
			if at, ticks = time.Now(), uint64(C.read_counter()); time.Since(at) < patience {
				return ticks, at
			}
		}
	}
	first, began := read()
	time.Sleep(20 * time.Millisecond)
	last, ended := read()
	return int64(float64(last-first) / ended.Sub(began).Seconds() / 1000)
}
