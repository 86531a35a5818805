package daemon

import (
	"os"
	"runtime"
)

// tuneRuntime suits Go's runtime to a daemon whose heap is small and whose callers
// wait for it. The result must stay reachable.
func tuneRuntime() (ballast []byte) {
	// go-fuse has by now chosen to keep a reader for each of the scheduler's slots, and
	// a blocked reader keeps its slot for up to 10 ms. Spare ones let other work in.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 4)
	}
	// A collection empties the pools of 1 MiB request buffers, and on a small heap
	// refilling them starts the next. These bytes are never touched, so they take no memory.
	return make([]byte, 12<<20)
}
