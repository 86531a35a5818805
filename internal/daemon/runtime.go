package daemon

import (
	"os"
	"runtime"
)

// tuneRuntime suits Go's runtime to a daemon whose heap is small and whose callers
// wait for it. The result must stay reachable.
func tuneRuntime() (ballast []byte) {
	// At the mount, go-fuse chose to keep up to GOMAXPROCS goroutines reading the device.
	// Each can hold a processor for 10 ms while it blocks, so other work needs spare ones.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 4)
	}
	// A garbage collection empties the pools of 1 MiB request buffers, and on a small heap
	// refilling them starts the next collection. The ballast makes the heap count as
	// larger. It is never touched, so it takes no real memory.
	return make([]byte, 12<<20)
}
