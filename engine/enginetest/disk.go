package enginetest

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/vfs"
)

// CountingFS counts what is done to segments' logs. It skips every real sync,
// which only a power cut could notice.
type CountingFS struct {
	vfs.OS
	// BeforeLogSync, if it is set, is called before each sync of a log.
	BeforeLogSync atomic.Pointer[func()]

	mu        sync.Mutex
	use       LogUse
	syncError error

	// beforeSummary is run once, before a summary gets its name. Only WhileSavingASummary sets it.
	beforeSummary func()
}

// LogUse is what has been done to logs since the disk was made.
type LogUse struct{ BytesRead, Syncs int }

// Logs returns the counts so far.
func (c *CountingFS) Logs() LogUse {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.use
}

// FailLogSyncs makes each sync of a log return err, which may be nil again.
func (c *CountingFS) FailLogSyncs(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.syncError = err
}

// SyncDir does nothing.
func (c *CountingFS) SyncDir(string) error { return nil }

// OpenFile implements vfs.FS.
func (c *CountingFS) OpenFile(path string, flag int) (vfs.File, error) {
	f, err := c.OS.OpenFile(path, flag)
	if err != nil {
		return nil, err
	}
	if strings.HasSuffix(path, datadir.LogSuffix) {
		return countedFile{f, c}, nil
	}
	return countedFile{f, &CountingFS{}}, nil
}

type countedFile struct {
	vfs.File
	counts *CountingFS
}

func (f countedFile) ReadAt(p []byte, position int64) (int, error) {
	n, err := f.File.ReadAt(p, position)
	f.counts.mu.Lock()
	defer f.counts.mu.Unlock()
	f.counts.use.BytesRead += n
	return n, err
}

func (f countedFile) Sync() error {
	if hook := f.counts.BeforeLogSync.Load(); hook != nil {
		(*hook)()
	}
	f.counts.mu.Lock()
	defer f.counts.mu.Unlock()
	f.counts.use.Syncs++
	return f.counts.syncError
}

// Rename implements vfs.FS.
func (c *CountingFS) Rename(from, to string) error {
	if run := c.beforeSummary; run != nil && strings.HasSuffix(to, datadir.SummarySuffix) {
		c.beforeSummary = nil
		run()
	}
	return c.OS.Rename(from, to)
}

// WhileSavingASummary seals the active segment, and runs f while the background flush that saves its
// summary is held up, as by a slow disk.
func (r *Rig) WhileSavingASummary(f func()) {
	r.T.Helper()
	Must(r.T, r.Partition.Roll())
	saving := make(chan struct{})
	resume := make(chan struct{})
	flushed := make(chan struct{})
	r.Disk.beforeSummary = func() {
		close(saving)
		<-resume
	}
	go func() {
		defer close(flushed)
		r.Clock.Advance(time.Second)
	}()
	defer func() { // This also runs if f ends the test, which could otherwise not close the store.
		close(resume)
		<-flushed
	}()
	select {
	case <-saving:
		f()
	case <-flushed:
		r.T.Fatalf("the flush saved no summary")
	}
}
