package node

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"time"

	"topicfs/engine/keys"
	"topicfs/engine/merge"
	"topicfs/engine/view"
	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/fs/watch"
	"topicfs/internal/data/format"
	"topicfs/internal/syntax/name"
)

// topicFile is a file that draws on all of a topic's partitions: log, an @ name or latest.
//
// Making its content takes a look at every partition, and on a cluster fetches them all. Writers must
// not pay for that, so the content of log is made only for the first caller who needs its bytes or its size.
type topicFile struct {
	*sharedContent
	records topicRecords
	name    string
	// newest is the highest of the partitions' serial numbers at the look-up.
	newest int64

	// sharedContent.mu guards the fields below.
	writers int
	written int64 // This counts the bytes that have been written through this node.
	// lookedUpBy has the threads that have looked the name up without getting its size, and have not opened it since.
	lookedUpBy map[uint32]bool
}

var (
	_ tree.File     = (*topicFile)(nil)
	_ tree.Reopener = (*topicFile)(nil)
	_ tree.Syncer   = (*topicFile)(nil)
	_ tree.Saver    = (*topicFile)(nil)
)

func newTopicFile(records topicRecords, entry string, parsed name.Name) *topicFile {
	f := &topicFile{sharedContent: newSharedContent(records.mount, records, parsed), records: records, name: entry, newest: records.layout().newest}
	f.maker = f.makeContent
	return f
}

func (f *topicFile) isLatest() bool         { return strings.HasPrefix(f.name, latestName) }
func (f *topicFile) format() *format.Format { return format.Named(f.parsed.Format) }
func (f *topicFile) isWritable() bool       { return f.parsed.Log && !f.format().ReadOnly }

func (f *topicFile) mode() uint32 {
	if f.isWritable() {
		return modeReadWrite
	}
	return modeReadOnly
}

func (f *topicFile) Traits() tree.Traits {
	topic := f.records.topic.Name()
	traits := tree.Traits{Mode: f.mode(), Transient: strings.HasPrefix(f.name, "@"), Records: topic}
	if f.parsed.Log {
		traits.BlockSize = logBlockSize
		traits.Watch = watch.Interest{Source: topic, IsFile: true, IsMainLog: f.name == "log"}
	}
	return traits
}

func (f *topicFile) Rights() access.Rights { return f.records.layout().rights.Only(f.mode()) }

func (f *topicFile) Sync() (failure error) {
	for _, number := range f.records.layout().numbers {
		p, err := f.records.topic.Partition(context.Background(), number)
		if err == nil {
			err = p.Sync()
		}
		failure = errors.Join(failure, err)
	}
	return failure
}

type savedTopicFile struct {
	Granted access.Rights `cbor:"granted,omitempty"`
	// Content is the name under which the engine keeps the content, for as long as a reader has it open.
	Content string `cbor:"content,omitempty"`
}

func (f *topicFile) Save() any { return savedTopicFile{f.records.granted, f.contentName()} }

func init() { tree.RegisterKind("topic-file", restoreTopicFile) }

// restoreTopicFile leaves a file that had no reader without content, which its next use makes anew.
func restoreTopicFile(s savedTopicFile, dir *topicDir, entry string) (tree.Node, error) {
	parsed, err := parseTopicName(entry)
	if err != nil {
		return nil, err
	}
	f := newTopicFile(topicRecords{dir.topicRef, s.Granted}, entry, parsed)
	if s.Content == "" {
		return f, nil
	}
	if !f.isLatest() {
		return f, f.restoreMerge(s.Content)
	}
	topic, err := dir.stored()
	if err != nil {
		return nil, err
	}
	table, err := topic.RestoreTable(s.Content)
	if table != nil {
		f.content = table
	}
	return f, err
}

// addUsers changes the counts of the files that are open on the node.
func (f *topicFile) addUsers(readers, writers int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.readers += readers
	f.writers += writers
}

func (f *topicFile) users() (readers, writers int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.readers, f.writers
}

func (f *topicFile) isOnlyWritten() bool {
	readers, writers := f.users()
	return writers > 0 && readers == 0
}

// makeContent makes a table for latest, and a merge for any other name.
func (f *topicFile) makeContent(ctx context.Context, use func(view.Composite) error) error {
	useIfAllowed := func(content view.Composite) error {
		if err := f.records.checkPartitionsAfter(f.newest); err != nil {
			return err
		}
		return use(content)
	}
	if !f.isLatest() {
		return f.makeMerge(ctx, useIfAllowed)
	}
	table, reader, err := f.records.openTable(ctx, f.records.formatOf(f.parsed))
	if err != nil {
		return err
	}
	// The table stays open until it has been used. A large one takes so long to make that the cleaner could spoil every attempt.
	defer reader.Close()
	return useIfAllowed(table)
}

// isCurrent reports whether a new node would show the same as this one. It is given the name as it parses
// now, since one such as @ts=-10m means another time at each look-up.
func (f *topicFile) isCurrent(ctx context.Context, parsed name.Name) bool {
	isRemote := f.records.Backend.IsRemote()
	if isRemote && f.isOnlyWritten() { // This node's size counts only what its writers wrote; see Stat.
		return false
	}
	isSameName := reflect.DeepEqual(f.parsed, parsed)
	if f.made() == nil && !isSameName {
		_, _, _ = f.statContent(ctx) // This makes the content to compare, and a new node meets any error again.
	}
	switch content := f.made().(type) {
	case *merge.Merge:
		if f.parsed.Log && isRemote { // Finding out would take a request to the cluster for each partition.
			return false
		}
		return f.isMergeOf(ctx, parsed)
	case *keys.Table:
		logs, err := f.records.logs(ctx)
		return err == nil && content.Shows(logs)
	}
	return isSameName
}

// Stat avoids making the content for a caller who has no use for the size.
func (f *topicFile) Stat(ctx context.Context, q tree.Query) (int64, time.Time, error) {
	switch q.Purpose {
	case tree.ForNudger:
		if f.made() == nil {
			return 0, time.Time{}, nil
		}
	case tree.ForLookup:
		if f.isWritable() && f.made() == nil { // The caller may be a writer. If it wants the size, it asks again.
			f.noteLookup(q.Thread)
			return unknownSize, f.records.topic.Modified(), nil
		}
	case tree.ForStat:
		if q.Entry.IsRemoved() {
			return 0, time.Time{}, tree.Unlogged(tree.ErrGone)
		}
		// When other users are let in, the kernel asks for the attributes at each open, only to check the mode.
		if f.records.Policy.AllowOther && f.isWritable() && f.made() == nil && isOpening(q.Thread) {
			return unknownSize, f.records.topic.Modified(), nil
		}
		if f.isOnlyWritten() {
			return f.statWithoutReaders(ctx, q.Thread)
		}
	}
	return f.statContent(ctx)
}

// statWithoutReaders gives the size that a reader would find who opened the name now, since content that has no
// reader does not grow. On a cluster that would fetch every partition, so a writer's fstat gets only what was
// written through this node.
func (f *topicFile) statWithoutReaders(ctx context.Context, thread uint32) (size int64, modified time.Time, err error) {
	f.mu.Lock()
	isFstat := thread != 0 && !f.lookedUpBy[thread]
	written := f.written
	f.mu.Unlock()
	if isFstat && f.records.Backend.IsRemote() {
		return written, f.records.topic.Modified(), nil
	}
	err = tree.RetryWhile(overtaken(f.parsed.From), func() error {
		merged, err := newMerge(ctx, f.records, f.parsed)
		if err != nil {
			return err
		}
		size, err = merged.Size(ctx)
		modified = merged.Modified()
		return err
	})
	return size, modified, err
}

func (f *topicFile) noteLookup(thread uint32) {
	const mostThreads = 64 // Some threads never come back to open the file, as after access(2).
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.lookedUpBy == nil || len(f.lookedUpBy) >= mostThreads {
		f.lookedUpBy = map[uint32]bool{}
	}
	f.lookedUpBy[thread] = true
}

func (f *topicFile) addWritten(bytes int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.written += bytes
}

func (f *topicFile) Open(file *tree.OpenFile) (tree.Handle, error) {
	f.mu.Lock()
	delete(f.lookedUpBy, file.Thread())
	f.mu.Unlock()
	if err := checkAppendOnly(file.Flags()); err != nil {
		return nil, err
	}
	return openForReadAndAppend(file.Flags(), f.openReader, func() (tree.Appender, error) { return openRouteHandle(f, file) })
}

func (f *topicFile) Reopen(file *tree.OpenFile, saved tree.Saved) (tree.Handle, error) {
	if file.Flags().Reads() && f.made() == nil {
		return nil, tree.ErrGone
	}
	return openForReadAndAppend(file.Flags(), f.openReader, func() (tree.Appender, error) { return restoreRouteHandle(f, file, saved) })
}
