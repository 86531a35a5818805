package node

import (
	"context"
	"time"

	"topicfs/engine/view"
	"topicfs/fs/access"
	"topicfs/fs/tree"
)

// selectingDir is a directory whose @ names draw on several topics: the root, or A,B.
type selectingDir interface {
	recordsFor(reader access.Identity) severalRecords
}

// severalFile is an @ name that draws on several topics.
type severalFile struct {
	*sharedContent
	records severalRecords
}

// severalFollowFile is such a name that ends in .follow.
type severalFollowFile struct {
	records severalRecords
	// name is parsed anew at each open, because a time in it may be relative to that moment.
	name string
}

var (
	_ tree.File       = (*severalFile)(nil)
	_ tree.Reopener   = (*severalFile)(nil)
	_ tree.Saver      = (*severalFile)(nil)
	_ tree.StreamFile = (*severalFollowFile)(nil)
	_ tree.Saver      = (*severalFollowFile)(nil)
)

// lookupSeveral checks the reader's rights. For a regular file, making or comparing its content does that.
func lookupSeveral(ctx context.Context, records severalRecords, entry string, old tree.Node) (tree.Node, error) {
	parsed, err := parseMergedName(entry)
	if err != nil {
		return nil, err
	}
	if parsed.Follow {
		if _, err := records.allowedTopics(); err != nil {
			return nil, err
		}
		return reuse(old, severalFollowFile{records, entry}), nil
	}
	if same, ok := old.(*severalFile); ok && same.records == records && same.isMergeOf(ctx, parsed) {
		return same, nil
	}
	return &severalFile{newSharedContent(records.mount, records, parsed), records}, nil
}

func (f *severalFile) Traits() tree.Traits {
	return tree.Traits{Mode: modeReadOnly, Transient: true, Records: string(f.records.selection)}
}

func (f *severalFile) Rights() access.Rights { return f.records.rights() }

func (f *severalFile) Stat(ctx context.Context, _ tree.Query) (int64, time.Time, error) {
	return f.statContent(ctx)
}

// Open checks the rights again, since a descriptor in /proc reaches the node with no look-up.
func (f *severalFile) Open(*tree.OpenFile) (tree.Handle, error) {
	if _, err := f.records.allowedTopics(); err != nil {
		return nil, err
	}
	return f.openReader()
}

func (f *severalFile) Reopen(*tree.OpenFile, tree.Saved) (tree.Handle, error) {
	if f.made() == nil {
		return nil, tree.ErrGone
	}
	return f.openReader()
}

type savedSeveralFile struct {
	Reader  access.Identity `cbor:"reader,omitempty"`
	Content string          `cbor:"content,omitempty"`
}

func (f *severalFile) Save() any { return savedSeveralFile{f.records.reader, f.contentName()} }

func restoreSeveralFile(s savedSeveralFile, dir selectingDir, entry string) (tree.Node, error) {
	parsed, err := parseMergedName(entry)
	if err != nil {
		return nil, err
	}
	records := dir.recordsFor(s.Reader)
	f := &severalFile{newSharedContent(records.mount, records, parsed), records}
	return f, f.restoreMerge(s.Content)
}

func (*severalFollowFile) Traits() tree.Traits {
	return tree.Traits{Mode: modeReadOnly, Transient: true}
}

func (f *severalFollowFile) Rights() access.Rights { return f.records.rights() }

func (f *severalFollowFile) Stat(context.Context, tree.Query) (int64, time.Time, error) {
	return unknownSize, f.records.Store.Modified(), nil
}

func (f *severalFollowFile) OpenStream() (tree.Stream, error) {
	isCheckedAlready := func() error { return nil } // Finding the partitions checks the reader's rights.
	return f.records.openMergedStream(f.records, f.name, isCheckedAlready)
}

func (f *severalFollowFile) RestoreStream(saved view.SavedStream) (tree.Stream, error) {
	return f.records.restoreMergedStream(f.records, f.name, saved)
}

type savedSeveralFollowFile struct {
	Reader access.Identity `cbor:"reader,omitempty"`
}

func (f *severalFollowFile) Save() any { return savedSeveralFollowFile{f.records.reader} }

func init() {
	tree.RegisterKind("several-file", restoreSeveralFile)
	tree.RegisterKind("several-follow", func(s savedSeveralFollowFile, dir selectingDir, entry string) (tree.Node, error) {
		return &severalFollowFile{dir.recordsFor(s.Reader), entry}, nil
	})
}
