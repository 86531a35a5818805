package node

import (
	"sync"
	"time"

	"topicfs/engine/view"
	"topicfs/fs/tree"
	"topicfs/internal/sys/vfs"
)

const (
	chunkSize = 1 << 20
	stepSize  = vfs.YieldEvery
	// chunksPerFile counts the chunk that is being read, and those that are prepared ahead of it.
	chunksPerFile = 4
	// aheadAfter is how much a reader must read in sequence before read-ahead starts.
	aheadAfter = 512 << 10
	// aheadIdle is how long a reader may pause and keep its chunks.
	aheadIdle = time.Second
)

var (
	chunkMemory = sync.Pool{New: func() any { return new([chunkSize]byte) }}
	// aheadTurns limits how many files read ahead at once, which bounds the memory for chunks.
	aheadTurns = make(chan struct{}, 4)
)

// chunk is a part of a view that is rendered before it is asked for. While it is
// being filled, the goroutine that fills it owns it. Otherwise readAhead.mu guards it.
type chunk struct {
	reader   *view.Reader
	position int64
	filling  sync.WaitGroup
	replies  sync.WaitGroup // This counts the replies that still point into the chunk.

	size   int
	memory *[chunkSize]byte
	lines  [chunkSize / stepSize]int // This counts the lines that end in each step of memory.
}

func (c *chunk) fill(position int64) {
	c.position = position
	c.filling.Go(func() {
		c.empty()
		c.memory = chunkMemory.Get().(*[chunkSize]byte)
		for c.fillStep() && c.size < chunkSize {
			vfs.Yield()
		}
	})
}

// fillStep adds one step to the chunk, and reports whether there may be more. It leaves slow work,
// such as indexing a segment, to an ordinary read that a signal can stop.
func (c *chunk) fillStep() bool {
	step := c.memory[c.size:][:stepSize]
	n, _ := c.reader.ReadAt(tree.NoWait, step, c.position+int64(c.size))
	c.lines[c.size/stepSize] = countLines(step[:n])
	c.size += n
	return n == stepSize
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
	if c.memory != nil {
		chunkMemory.Put(c.memory)
	}
	c.size = 0
	c.memory = nil
}

// readAhead prepares a sequential reader's next chunks on the other cores, while the
// kernel and the reader deal with this one. At an error it just stops, and the ordinary
// read that follows meets the same error.
//
// Stored batches are not read ahead. They need only their CRC, which leaves them in the cache of the core that sends them.
type readAhead struct {
	// own is the file's own reader. While there are chunks, only stopLocked moves it.
	own *view.Reader

	mu             sync.Mutex // mu guards the fields below, which the idle timer uses too.
	runFrom, runTo int64      // The latest reads have covered these positions in sequence.
	chunks         []*chunk   // They are in order, and there are none while read-ahead is stopped.
	revision       int64      // This was the view's revision when the chunks were started.
	idle           *time.Timer
}

// serve answers a read from the chunks, if it can. lines is 0 if the lines in the reply have not been counted.
func (a *readAhead) serve(r tree.Read) (reply tree.Reply, lines int, ok bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.chunks == nil {
		return tree.Reply{}, 0, false
	}
	// The cleaner may have made the chunks stale, which only the engine can tell.
	if !r.Cached && r.Position == a.runTo && a.own.View().Revision() == a.revision {
		if reply, lines, ok := a.reply(r); ok {
			a.idle.Reset(aheadIdle)
			a.runTo += int64(reply.Size)
			return reply, lines, true
		}
	}
	a.stopLocked()
	return tree.Reply{}, 0, false
}

// reply answers in full or not at all, as some programs take a short read for the end of the file.
func (a *readAhead) reply(r tree.Read) (reply tree.Reply, lines int, ok bool) {
	if first := a.chunks[0]; r.Position >= first.position+chunkSize {
		first.fill(first.position + chunksPerFile*chunkSize)
		copy(a.chunks, a.chunks[1:])
		a.chunks[chunksPerFile-1] = first
	}
	c, next := a.chunks[0], a.chunks[1]
	c.filling.Wait()
	size := len(r.Dst)
	skip := int(r.Position - c.position)
	if more := skip + size - c.size; more > 0 {
		next.filling.Wait()
		if c.size < chunkSize || next.size < more {
			return tree.Reply{}, 0, false
		}
		n := copy(r.Dst, c.memory[skip:])
		copy(r.Dst[n:], next.memory[:])
		return tree.BytesReply(r.Dst), 0, true
	}
	c.replies.Add(1)
	return tree.Reply{Size: size, Bytes: c.memory[skip : skip+size], Done: c.replies.Done}, c.linesIn(skip, size), true
}

// noteRead notes an ordinary read, and starts reading ahead once enough was read in sequence.
func (a *readAhead) noteRead(r tree.Read, size int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if r.Position != a.runTo {
		a.runFrom = r.Position
	}
	a.runTo = r.Position + int64(size)
	reachedEnd := size < len(r.Dst)
	if a.runTo-a.runFrom < aheadAfter || reachedEnd || r.Cached || a.own.View().Verbatim() {
		return
	}
	select {
	case aheadTurns <- struct{}{}:
	default:
		return
	}
	v := a.own.View()
	a.revision = v.Revision()
	a.idle = time.AfterFunc(aheadIdle, a.stop)
	for i := range int64(chunksPerFile) {
		reader, err := v.Open()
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
	_, _ = a.own.ReadAt(tree.NoWait, make([]byte, 1), a.runTo-1)
	a.chunks = nil
	a.runFrom = a.runTo
	<-aheadTurns
}
