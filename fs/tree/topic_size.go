package tree

import (
	"context"
	"time"
)

// A topicFile's content grows only while a reader has it open, and making it is costly. So the size that
// a caller is given depends on what the caller is doing.

// lookedUp reports whether the size may be left out of the answer to a look-up. stat asks again anyway.
func (f *topicFile) lookedUp(thread uint32) (skipsSize bool) {
	const mostAskers = 64
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.content != nil || !f.isWritable() {
		return false
	}
	if f.askers == nil || len(f.askers) >= mostAskers { // some never come back, as after access(2)
		f.askers = map[uint32]bool{}
	}
	f.askers[thread] = true
	return true
}

func (f *topicFile) opened(thread uint32) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.askers, thread)
}

// mayHaveLookedUp is true for a thread that the daemon cannot see.
func (f *topicFile) mayHaveLookedUp(thread uint32) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return thread == 0 || f.askers[thread]
}

func (f *topicFile) addReaders(count int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.readers += count
}

func (f *topicFile) addWriters(count int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.writers += count
}

func (f *topicFile) addWritten(bytes int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.written += bytes
}

func (f *topicFile) isOnlyWritten() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.writers > 0 && f.readers == 0
}

// sizedFor returns the node whose stat answers a thread that asks for the file's attributes.
func (f *topicFile) sizedFor(thread uint32) node {
	t := f.records.t
	switch {
	case t.allowOther && f.isWritable() && f.made() == nil && isOpening(thread): // The kernel only checks its rights.
		return unsized{f}
	case !f.isOnlyWritten():
		return f
	case t.backend.IsRemote() && !f.mayHaveLookedUp(thread):
		return sizedByWrites{f}
	}
	return sizedAfresh{f}
}

// unsized is a topicFile for a caller who has no use for its size.
type unsized struct{ *topicFile }

func (f unsized) stat(context.Context) (int64, time.Time, error) {
	return unknownSize, f.records.topic.Modified(), nil
}

// sizedAfresh is a topicFile with the size that a reader would find who opened its name now.
type sizedAfresh struct{ *topicFile }

func (f sizedAfresh) stat(ctx context.Context) (int64, time.Time, error) {
	merge, err := f.records.newMerge(ctx, f.parsed)
	if err != nil {
		return 0, time.Time{}, err
	}
	size, err := merge.Size(ctx)
	return size, merge.Modified(), err
}

// sizedByWrites is a cluster's topicFile for a writer. Its whole size would take a fetch of every
// partition, so it counts only what was written through it.
type sizedByWrites struct{ *topicFile }

func (f sizedByWrites) stat(context.Context) (int64, time.Time, error) {
	modified := f.records.topic.Modified()
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.written, modified, nil
}
