package tree

import (
	"context"
	"sync"
	"time"

	"topicfs/engine/segment"
	"topicfs/engine/view"
	"topicfs/internal/sys/vfs"
)

const (
	chunkSize = 1 << 20
	stepSize  = vfs.YieldEvery
	// lanes is how many chunks a file has: one being read, and the rest ahead.
	lanes = 4
	// aheadAfter is how much a reader must read in sequence before read-ahead starts.
	aheadAfter = 512 << 10
	// aheadIdle is how long a reader may pause and keep its chunks.
	aheadIdle = time.Second
)

var (
	chunkMemory = sync.Pool{New: func() any { return new([chunkSize]byte) }}
	// aheadTurns has a slot for each file that may read ahead at once, to bound the memory.
	aheadTurns = make(chan struct{}, 4)
	// cancelled is a context that has already ended. With it, the engine refuses slow work,
	// such as indexing a segment, and leaves that to an ordinary read that a signal can stop.
	cancelled = func() context.Context {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		return ctx
	}()
)

// chunk is a run of a view that is rendered, or checked, before it is asked for.
// While filling is not done, its goroutine owns the chunk. Otherwise readAhead.mu guards it.
type chunk struct {
	reader   *view.Reader
	position int64
	filling  sync.WaitGroup
	replies  sync.WaitGroup // the replies that still point into it

	size   int
	memory *[chunkSize]byte
	lines  [chunkSize / stepSize]int // that end in each step of memory
	extent *segment.Extent           // in place of memory, for stored batches
}

func (c *chunk) fill(position int64) {
	c.position = position
	c.filling.Go(func() {
		c.empty()
		for c.fillStep() && c.size < chunkSize {
			vfs.Yield()
		}
	})
}

// fillStep reports whether there may be more.
func (c *chunk) fillStep() bool {
	goal := c.size + stepSize
	if !c.reader.View().Verbatim() {
		if c.memory == nil {
			c.memory = chunkMemory.Get().(*[chunkSize]byte)
		}
		n, _ := c.reader.ReadAt(cancelled, c.memory[c.size:goal], c.position+int64(c.size))
		c.lines[c.size/stepSize] = countLines(c.memory[c.size : c.size+n])
		c.size += n
	} else if e, err := c.reader.Extent(cancelled, c.position, goal); err == nil { // it checks only the new part
		if c.extent != nil {
			c.extent.Release()
		}
		c.extent, c.size = &e, e.Size
	}
	return c.size == goal
}

// linesIn returns how many lines end in a part of the chunk, or 0 if that was not counted as it was rendered.
func (c *chunk) linesIn(from, size int) (lines int) {
	if from%stepSize == 0 && size%stepSize == 0 {
		for _, n := range c.lines[from/stepSize:][:size/stepSize] {
			lines += n
		}
	}
	return lines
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

// readAhead prepares a sequential reader's next chunks on the other cores, while the
// kernel and the reader deal with this one. At an error it just stops, and the ordinary
// read that follows meets the same error.
type readAhead struct {
	own *view.Reader // the file's own reader, used only by stopLocked while there are chunks

	mu             sync.Mutex // guards the fields below, which the idle timer uses too
	runFrom, runTo int64      // the positions that the latest reads have covered in sequence
	chunks         []*chunk   // in order; none while it is stopped
	revision       int64      // of the view, when the chunks were started
	idle           *time.Timer
}

// serve answers a read from the chunks, if it can.
func (a *readAhead) serve(r Read) (Reply, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.chunks == nil {
		return Reply{}, false
	}
	// The cleaner may have made the chunks stale, which only the engine can tell.
	if !r.Cached && r.Position == a.runTo && a.own.View().Revision() == a.revision {
		if reply, ok := a.reply(r); ok {
			a.idle.Reset(aheadIdle)
			a.runTo += int64(reply.Size)
			return reply, true
		}
	}
	a.stopLocked()
	return Reply{}, false
}

// reply answers in full or not at all, as some programs take a short read for the end of the file.
func (a *readAhead) reply(r Read) (Reply, bool) {
	if first := a.chunks[0]; r.Position >= first.position+chunkSize {
		first.fill(first.position + lanes*chunkSize)
		copy(a.chunks, a.chunks[1:])
		a.chunks[lanes-1] = first
	}
	c, next, size := a.chunks[0], a.chunks[1], len(r.Dst)
	if c.filling.Wait(); c.extent != nil {
		size = min(size, r.MaxSplice)
	}
	skip := int(r.Position - c.position)
	if more := skip + size - c.size; more > 0 {
		if next.filling.Wait(); c.size < chunkSize || next.size < more || c.extent != nil && next.extent.Fd != c.extent.Fd {
			return Reply{}, false
		}
		if c.extent == nil {
			copy(r.Dst[copy(r.Dst, c.memory[skip:]):], next.memory[:])
			return bytesReply(r.Dst), true
		}
	}
	c.replies.Add(1)
	if c.extent != nil {
		return extentReply(c.extent.Fd, c.extent.Position+int64(skip), size, c.replies.Done), true
	}
	return Reply{Size: size, Bytes: c.memory[skip : skip+size], Done: c.replies.Done, lines: c.linesIn(skip, size)}, true
}

// noteRead notes an ordinary read, and starts reading ahead once enough was read in sequence.
func (a *readAhead) noteRead(r Read, size int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if r.Position != a.runTo {
		a.runFrom = r.Position
	}
	if a.runTo = r.Position + int64(size); a.runTo-a.runFrom < aheadAfter || size < min(len(r.Dst), r.MaxSplice) || r.Cached {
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
	// Move the file's own reader to where the chunks left off. If a later read gives ESTALE,
	// its message then names the right offset to go on from.
	if !a.own.View().Verbatim() {
		_, _ = a.own.ReadAt(cancelled, make([]byte, 1), a.runTo-1)
	} else if e, err := a.own.Extent(cancelled, a.runTo-1, 1); err == nil {
		e.Release()
	}
	a.chunks, a.runFrom = nil, a.runTo
	<-aheadTurns
}
