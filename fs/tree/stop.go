package tree

import (
	"context"
	"syscall"
	"time"

	"topicfs/internal/daemon/stash"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
)

// Stop closes the channel of Stopped. The stop command of .daemon calls it too.
func (t *Tree) Stop() { t.stopOnce.Do(func() { close(t.stopped) }) }

// Stopped is closed when it is time to unmount the tree and close it.
func (t *Tree) Stopped() <-chan struct{} { return t.stopped }

// EndStreams makes the .follow files that are open now end after their last record.
// Those that are opened later go on, since the unmount that asked for this may fail.
func (t *Tree) EndStreams() {
	ctx, cancel := context.WithTimeout(context.Background(), storeWait)
	defer cancel()
	_ = t.backend.AwaitWritten(ctx, "") // a replica that is stuck must not hold the stop up
	t.noteStopping(func() { t.streamsEnded.Store(t.files.latestID(0)) })
	t.waits.wakeAll()
}

// noteStopping changes writesEnded or streamsEnded, for this process and the next.
func (t *Tree) noteStopping(change func()) {
	t.stopping.Lock()
	defer t.stopping.Unlock()
	change()
	var c stash.Codec
	stash.Numbers(&c, new(t.streamsEnded.Load()))
	c.Bools(new(t.writesEnded.Load()))
	t.stash.Apply(handover.PutBytes(handover.Key{Kind: handover.Tree}, c.Take()))
}

func (t *Tree) restoreStopping() {
	var streams uint64
	var writes bool
	c := stash.Reader(t.stash.Get(handover.Key{Kind: handover.Tree}))
	stash.Numbers(c, &streams)
	c.Bools(&writes)
	t.streamsEnded.Store(t.files.latestID(streams))
	if t.writesEnded.Store(writes); writes {
		t.Stop()
	}
}

// Freeze waits for the appends that are under way, and holds up all others for good. The process
// can then exit without leaving a write whose outcome is unknown.
func (t *Tree) Freeze() { t.appends.Lock() }

// Close finishes the work of the files that are still open. The front end calls it after
// EndStreams, and closes unmounted once no more requests can come.
func (t *Tree) Close(unmounted <-chan struct{}) {
	_ = t.endWrites() // the journal has each cause
	t.awaitLastReads(unmounted)
	// An unmount drops the last closes that were still on their way, so a file that was
	// closed, such as a config, is released here.
	for _, f := range t.files.all() {
		if f.flushed.Load() {
			f.release()
		}
	}
}

// storeOpenLines refuses further records, and stores the unfinished lines of the files
// that are open, as their last close would.
func (t *Tree) storeOpenLines() error {
	t.noteStopping(func() { t.writesEnded.Store(true) })
	dropped := 0
	for _, f := range t.files.all() {
		if _, ok := f.handle.(appending); ok && f.release() {
			dropped++
		}
	}
	if dropped > 0 {
		return fault.New(syscall.EIO, "the unfinished lines of %d open file(s) could not be stored", dropped)
	}
	return nil
}

// awaitLastReads waits up to a second for those who are owed an answer: readers of ended
// streams, and whoever asked the daemon to stop. If it exited first, they would get an error.
func (t *Tree) awaitLastReads(unmounted <-chan struct{}) {
	deadline := time.After(time.Second)
	for _, f := range t.files.all() {
		if h, ok := f.handle.(lingering); ok {
			select {
			case <-h.lastClose():
			case <-unmounted:
			case <-deadline:
				return
			}
		}
	}
}
