package tree

import (
	"context"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"topicfs/internal/backend"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
)

// stopping is how far the daemon has got with stopping.
type stopping struct {
	once      sync.Once
	stopped   chan struct{}
	endWrites func() error

	// These two are changed under mu, and read without it.
	mu           sync.Mutex
	writesEnded  atomic.Bool
	streamsEnded atomic.Uint64 // The streams whose files have IDs up to this one must end.
}

type savedStopping struct {
	WritesEnded  bool   `cbor:"writes_ended,omitempty"`
	StreamsEnded uint64 `cbor:"streams_ended,omitempty"`
}

var stoppingKey = handover.Key{Kind: handover.Tree}

// Stop closes the channel that Stopped returns.
func (t *Tree) Stop() { t.stopping.once.Do(func() { close(t.stopping.stopped) }) }

// Stopped returns a channel that is closed when it is time to unmount the tree and close it.
func (t *Tree) Stopped() <-chan struct{} { return t.stopping.stopped }

// EndStreams makes the .follow files that are open now end after their last record.
// Those that are opened later go on, since the unmount that asked for this may fail.
func (t *Tree) EndStreams() {
	ctx, cancel := context.WithTimeout(context.Background(), clusterWait)
	defer cancel()
	_ = t.services.Backend.AwaitWritten(ctx, backend.AllTopics) // A replica that is stuck must not hold the stop up.
	t.noteStopping(func() { t.stopping.streamsEnded.Store(t.files.reserveIDs(0)) })
	t.waits.wakeAll()
}

// EndWrites refuses further records, and stores the unfinished lines of the files that are open,
// as their last close would. Later calls only return the same result.
func (t *Tree) EndWrites() error { return t.stopping.endWrites() }

// noteStopping changes writesEnded or streamsEnded, for this process and the next.
func (t *Tree) noteStopping(change func()) {
	s := &t.stopping
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	t.services.Handover.Apply(handover.Put(stoppingKey, savedStopping{s.writesEnded.Load(), s.streamsEnded.Load()}))
}

func (t *Tree) restoreStopping() {
	saved, _ := handover.Load[savedStopping](t.services.Handover, stoppingKey)
	t.files.reserveIDs(saved.StreamsEnded)
	t.stopping.streamsEnded.Store(saved.StreamsEnded)
	t.stopping.writesEnded.Store(saved.WritesEnded)
	if saved.WritesEnded {
		t.Stop()
	}
}

// Freeze waits for the appends that are under way, and holds up all others for good. The process
// can then exit without leaving a write whose outcome is unknown.
func (t *Tree) Freeze() { t.appends.Lock() }

// Close finishes the work of the files that are still open. The front end calls it after
// EndStreams, and closes unmounted once no more requests can come.
func (t *Tree) Close(unmounted <-chan struct{}) {
	_ = t.EndWrites() // The cause of each failure is in .errors.
	t.awaitLastReads(unmounted)
	// An unmount drops the last closes that were still on their way, so a file that was
	// closed, such as a config, is released here.
	for _, f := range t.files.all() {
		if f.flushed.Load() {
			f.release(true)
		}
	}
}

func (t *Tree) storeOpenLines() error {
	t.noteStopping(func() { t.stopping.writesEnded.Store(true) })
	dropped := 0
	for _, f := range t.files.all() {
		if _, ok := f.handle.(Appender); ok && f.release(true) {
			dropped++
		}
	}
	if dropped > 0 {
		return fault.New(syscall.EIO, "the unfinished lines of %d open file(s) could not be stored", dropped)
	}
	return nil
}

// awaitLastReads waits up to a second for those who are owed an answer: readers of ended
// streams, and whoever asked the daemon to stop. If the daemon exited first, they would get an error.
func (t *Tree) awaitLastReads(unmounted <-chan struct{}) {
	deadline := time.After(time.Second)
	for _, f := range t.files.all() {
		if f.IsStream() || f.IsDaemon() {
			select {
			case <-f.closed:
			case <-unmounted:
			case <-deadline:
				return
			}
		}
	}
}
