package tree

import (
	"context"
	"errors"
	"io"
	"reflect"
	"strings"
	"sync"
	"syscall"
	"time"

	"topicfs/engine/keys"
	"topicfs/engine/merge"
	"topicfs/engine/view"
	"topicfs/internal/daemon/stash"
	"topicfs/internal/data/format"
	"topicfs/internal/syntax/name"
)

// topicFile is a file that draws on all of a topic's partitions: log, an @ name or latest.
//
// Making its content takes a look at every partition, and on a cluster fetches them all. Writers must
// not pay for that, so log's is made only for the first caller who needs its bytes. See topic_size.go.
type topicFile struct {
	// These never change.
	records topicRecords
	name    string
	parsed  name.Name // of latest, only the format
	newest  int64     // the highest of the partitions' serial numbers at the look-up

	mu      sync.Mutex // guards the fields below
	content view.Composite
	readers int
	writers int
	written int64 // the bytes that have been written through this node
	// askers has the threads that have looked the name up, and have not yet opened it or got its size.
	askers map[uint32]bool
}

var _ recordFile = (*topicFile)(nil)

const tableName = "latest"

func newTopicFile(records topicRecords, entry string, parsed name.Name) *topicFile {
	routes := routeFile{t: records.t, topic: records.topic}
	return &topicFile{records: records, name: entry, parsed: parsed, newest: routes.table().newest}
}

func (f *topicFile) isTable() bool { return strings.HasPrefix(f.name, tableName) }

func (f *topicFile) format() *format.Format { return format.Named(f.parsed.Format) }

func (f *topicFile) isWritable() bool { return f.parsed.Log && !f.format().ReadOnly }

func (f *topicFile) mode() uint32 {
	if f.isWritable() {
		return modeReadWrite
	}
	return modeReadOnly
}

func (f *topicFile) routes() *routeFile { return &routeFile{f.records.t, f.records.topic, f.format()} }

func (f *topicFile) sync() error { return f.routes().sync() }

func (f *topicFile) made() view.Composite {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.content
}

// withContent calls use with the content. It makes that if there is none, or if the cleaner has
// overtaken it while it had no reader.
func (f *topicFile) withContent(ctx context.Context, use func(view.Composite) error) error {
	const mostTries = 10
	content := f.made()
	if content != nil {
		if err := use(content); !f.isOvertaken(err) {
			return err
		}
	}
	for tries := 1; ; tries++ {
		err := f.replaceContent(ctx, content, use)
		if !f.isOvertaken(err) || tries == mostTries {
			return err
		}
		content = f.made()
	}
}

func (f *topicFile) isOvertaken(err error) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return errors.Is(err, syscall.ESTALE) && f.readers == 0
}

// replaceContent puts new content in the place of old, unless another caller has, and calls use with what is there.
func (f *topicFile) replaceContent(ctx context.Context, old view.Composite, use func(view.Composite) error) error {
	var content view.Composite
	if f.isTable() {
		table, reader, err := f.records.openTable(ctx, shownFormat(f.parsed))
		if err != nil {
			return err
		}
		defer reader.Close() // A large table takes so long to make that the cleaner could overtake each one.
		content = table
	} else {
		merge, err := f.records.newMerge(ctx, f.parsed)
		if err != nil {
			return err
		}
		content = merge
	}
	if err := f.records.checkPartitionsAfter(f.newest); err != nil {
		return err
	}
	f.mu.Lock()
	if f.content == old && f.readers == 0 {
		f.content = content
	}
	content = f.content
	f.mu.Unlock()
	return use(content)
}

// checkPartitionsAfter refuses content with a partition that was made since the look-up, unless all who
// could open the name may read it. The kernel may have checked the opener's rights before it was there.
func (r topicRecords) checkPartitionsAfter(serial int64) error {
	for _, number := range r.topic.Partitions() {
		if r.topic.Serial(number) <= serial {
			continue
		}
		if err := r.mayJoin(number); err != nil {
			return err
		}
	}
	return nil
}

// isCurrent reports whether a new node would show the same. A name such as @ts=-10m is parsed to
// another time at each look-up.
func (f *topicFile) isCurrent(ctx context.Context, parsed name.Name) bool {
	if f.records.t.backend.IsRemote() && f.isOnlyWritten() { // Its size is one for writers; see sizedFor.
		return false
	}
	isSameName := reflect.DeepEqual(f.parsed, parsed)
	if f.made() == nil && !isSameName {
		_, _, _ = f.stat(ctx) // This makes the content to compare, and a new node meets any error again.
	}
	switch content := f.made().(type) {
	case *merge.Merge:
		if f.parsed.Log && f.records.t.backend.IsRemote() { // finding out would take a request for each partition
			return false
		}
		ranges, err := f.records.ranges(ctx, parsed)
		return err == nil && content.Shows(ctx, ranges, parsed.Period())
	case *keys.Table:
		partitions, err := f.records.logs(ctx)
		return err == nil && content.Shows(partitions)
	}
	return isSameName
}

func (f *topicFile) stat(ctx context.Context) (size int64, modified time.Time, err error) {
	err = f.withContent(ctx, func(content view.Composite) (err error) {
		f.records.fetchNewPartitions(content)
		size, err = content.Size(ctx)
		modified = content.Modified()
		return err
	})
	return size, modified, err
}

func (f *topicFile) open(flags Flags) (handle, error) { return f.openAs(flags, true) }

func (f *topicFile) reopen(flags Flags) (handle, error) {
	if flags.reads() && f.made() == nil {
		return nil, errGone
	}
	return f.openAs(flags, false)
}

// openAs leaves a writer's routes to carry, unless the open is a new one.
func (f *topicFile) openAs(flags Flags, isNew bool) (handle, error) {
	if err := checkWriteOnly(flags); err != nil {
		return nil, err
	}
	var writing *topicWriteHandle
	if flags.writes() {
		writing = &topicWriteHandle{appendHandle: f.routes().newHandle(), file: f}
		if isNew {
			if err := writing.target.(*openRoutes).start(grant{f.records.granted, f.newest}); err != nil {
				return nil, err
			}
		}
	}
	var reading *topicReadHandle
	if flags.reads() {
		reader, err := f.openContent()
		if err != nil {
			return nil, err
		}
		reading = &topicReadHandle{f, reader}
		if writing == nil {
			return reading, nil
		}
	}
	f.addWriters(1)
	if reading == nil {
		return writing, nil
	}
	return &topicHandle{reading, writing}, nil
}

// openContent opens the content and counts the reader in one step, so that nobody replaces it in between.
func (f *topicFile) openContent() (reader view.CompositeReader, err error) {
	err = f.withContent(context.Background(), func(view.Composite) (err error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		if reader, err = f.content.Open(); err == nil {
			f.readers++
		}
		return err
	})
	return reader, err
}

// topicReadHandle is a topicFile that is open for reading. OpenFile.mu guards it.
type topicReadHandle struct {
	file   *topicFile
	reader view.CompositeReader
}

func (h *topicReadHandle) release() error {
	h.file.addReaders(-1)
	h.reader.Close()
	return nil
}

func (h *topicReadHandle) read(ctx context.Context, r Read) (Reply, error) {
	if r.Cached {
		return Reply{}, errUncached
	}
	h.file.records.fetchNewPartitions(h.file.made())
	var n int
	err := withGrace(ctx, func(ctx context.Context) (err error) {
		n, err = h.reader.ReadAt(ctx, r.Dst, r.Position)
		return err
	})
	if n == 0 && err != nil && !errors.Is(err, io.EOF) { // after a short read, the next meets the error
		return Reply{}, err
	}
	return bytesReply(r.Dst[:n]), nil
}

type topicWriteHandle struct {
	*appendHandle
	file    *topicFile
	written int64 // this file's share of file.written
}

func (h *topicWriteHandle) write(ctx context.Context, w Write) (int, error) {
	n, err := h.appendHandle.write(ctx, w)
	h.written += int64(n)
	h.file.addWritten(int64(n))
	return n, err
}

func (h *topicWriteHandle) carry(c *stash.Codec) {
	h.appendHandle.carry(c)
	stash.Numbers(c, &h.written)
	if c.Reading() {
		h.file.addWritten(h.written)
	}
}

func (h *topicWriteHandle) release() error {
	h.file.addWriters(-1)
	return h.appendHandle.release()
}

type topicHandle struct {
	*topicReadHandle
	*topicWriteHandle
}

func (h *topicHandle) release() error {
	return errors.Join(h.topicReadHandle.release(), h.topicWriteHandle.release())
}
