package tree

import (
	"context"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/engine"
)

const (
	chunkSize = maxRequest
	// lanes is how many chunks a file has: one being read, and the rest ahead.
	lanes = 4
	// A reader earns read-ahead by going straight through this much.
	aheadAfter = 512 << 10
	// aheadIdle is how long a reader may pause and keep its chunks.
	aheadIdle = time.Second
)

var (
	chunkMemory = sync.Pool{New: func() any { return new([chunkSize]byte) }}
	// aheadTurns bounds the files that read ahead, and so the memory for it.
	aheadTurns = make(chan struct{}, 4)
	// noMeasuring has ended, so that long work is left to a read that can be interrupted.
	noMeasuring = func() context.Context {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		return ctx
	}()
)

// chunk is a run of a view that is rendered, or checked, before it is asked for.
type chunk struct {
	reader   *engine.ViewReader
	position int64
	filling  sync.WaitGroup
	replies  sync.WaitGroup // that the kernel has yet to copy from it

	size   int
	memory *[chunkSize]byte
	extent *engine.Extent // in place of memory, for stored batches
}

func (c *chunk) fill(position int64) {
	c.position = position
	c.filling.Go(func() {
		c.empty()
		if !c.reader.View().Verbatim() {
			c.memory = chunkMemory.Get().(*[chunkSize]byte)
			c.size, _ = c.reader.ReadAt(noMeasuring, c.memory[:], position)
		} else if e, err := c.reader.Extent(noMeasuring, position, chunkSize); err == nil {
			c.extent, c.size = &e, e.Size
		}
	})
}

func (c *chunk) empty() {
	c.replies.Wait()
	if c.extent != nil {
		c.extent.Release()
	} else if c.memory != nil {
		chunkMemory.Put(c.memory)
	}
	c.size, c.memory, c.extent = 0, nil, nil
}

// readAhead prepares a straight reader's next chunks on the other cores, while the
// kernel and the reader deal with this one. It reports no error: it just stops,
// and the ordinary read meets it.
type readAhead struct {
	own *engine.ViewReader // the file's, which is free for use whenever serve gives nothing

	mu             sync.Mutex
	runFrom, runTo int64    // of the reads that have followed one another
	chunks         []*chunk // in order; none while it is stopped
	revision       int64
	idle           *time.Timer
}

// serve answers a read from the chunks, if it can.
func (a *readAhead) serve(r readRequest) fuse.ReadResult {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.chunks == nil {
		return nil
	}
	// The cleaner may have made the chunks stale, which only the engine can tell.
	if !r.cached && r.position == a.runTo && a.own.View().Revision() == a.revision {
		if result := a.reply(r); result != nil {
			a.idle.Reset(aheadIdle)
			a.runTo += int64(result.Size())
			return result
		}
	}
	a.stopLocked()
	return nil
}

// reply never answers short, as some programs take that for the end of the file.
func (a *readAhead) reply(r readRequest) fuse.ReadResult {
	if first := a.chunks[0]; r.position >= first.position+chunkSize {
		first.fill(first.position + lanes*chunkSize)
		copy(a.chunks, a.chunks[1:])
		a.chunks[lanes-1] = first
	}
	c, next, size := a.chunks[0], a.chunks[1], len(r.dst)
	if c.filling.Wait(); c.extent != nil {
		size = min(size, maxSplice)
	}
	skip := int(r.position - c.position)
	if more := skip + size - c.size; more > 0 {
		if next.filling.Wait(); c.size < chunkSize || next.size < more || c.extent != nil && next.extent.Fd != c.extent.Fd {
			return nil
		}
		if c.extent == nil {
			copy(r.dst[copy(r.dst, c.memory[skip:]):], next.memory[:])
			return bytesResult(r.dst)
		}
	}
	c.replies.Add(1)
	if c.extent != nil {
		return newSpliceResult(c.extent.Fd, c.extent.Position+int64(skip), size, c.replies.Done)
	}
	lent := c.memory[skip : skip+size]
	return &chunkResult{fuse.ReadResultData(lent), lent, c}
}

// follow notes an ordinary read, and starts reading ahead of a straight run.
func (a *readAhead) follow(r readRequest, size int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if r.position != a.runTo {
		a.runFrom = r.position
	}
	if a.runTo = r.position + int64(size); a.runTo-a.runFrom < aheadAfter || size < min(len(r.dst), maxSplice) || r.cached {
		return
	}
	select {
	case aheadTurns <- struct{}{}:
	default:
		return
	}
	view := a.own.View()
	a.revision, a.idle, a.chunks = view.Revision(), time.AfterFunc(aheadIdle, a.stop), []*chunk{}
	for i := range int64(lanes) {
		reader, err := view.Open()
		if err != nil {
			a.stopLocked()
			return
		}
		a.chunks = append(a.chunks, &chunk{reader: reader})
		a.chunks[i].fill(a.runTo + i*chunkSize)
	}
}

func (a *readAhead) stop() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.chunks != nil {
		a.stopLocked()
	}
}

func (a *readAhead) stopLocked() {
	a.idle.Stop()
	for _, c := range a.chunks {
		c.filling.Wait()
		c.empty()
		c.reader.Close()
	}
	// The file's reader catches up, so that an ESTALE names the right offset to go on from.
	if !a.own.View().Verbatim() {
		_, _ = a.own.ReadAt(noMeasuring, make([]byte, 1), a.runTo-1)
	} else if e, err := a.own.Extent(noMeasuring, a.runTo-1, 1); err == nil {
		e.Release()
	}
	a.chunks, a.runFrom = nil, a.runTo
	<-aheadTurns
}

// chunkResult lends the kernel a chunk's memory.
type chunkResult struct {
	fuse.ReadResult
	bytes []byte
	chunk *chunk
}

func (r *chunkResult) Slices() ([][]byte, fuse.Status) { return [][]byte{r.bytes}, fuse.OK }
func (r *chunkResult) Done()                           { r.chunk.replies.Done() }
