package node

import (
	"context"
	"strings"
	"time"

	"topicfs/engine/view"
	"topicfs/fs/access"
	"topicfs/fs/tree"
)

// topicFollowFile is a topic's name that ends in .follow: a stream of all its partitions' records that waits at the end.
type topicFollowFile struct {
	records topicRecords
	// name is parsed anew at each open, because a time in it may be relative to that moment.
	name string
}

var (
	_ tree.StreamFile = (*topicFollowFile)(nil)
	_ tree.Saver      = (*topicFollowFile)(nil)
)

func (f *topicFollowFile) Traits() tree.Traits {
	return tree.Traits{Mode: modeReadOnly, Transient: strings.HasPrefix(f.name, "@")}
}

func (f *topicFollowFile) Rights() access.Rights { return f.records.layout().rights.Only(modeReadOnly) }

func (f *topicFollowFile) Stat(context.Context, tree.Query) (int64, time.Time, error) {
	return unknownSize, f.records.topic.Modified(), nil
}

type savedTopicFollowFile struct {
	Granted access.Rights `cbor:"granted,omitempty"`
}

func (f *topicFollowFile) Save() any { return savedTopicFollowFile{f.records.granted} }

func init() {
	tree.RegisterKind("topic-follow", func(s savedTopicFollowFile, dir *topicDir, name string) (tree.Node, error) {
		return &topicFollowFile{topicRecords{dir.topicRef, s.Granted}, name}, nil
	})
}

func (f *topicFollowFile) OpenStream() (tree.Stream, error) {
	// All the partitions are checked, because this node does not note which of them were there at the look-up.
	checkRights := func() error { return f.records.checkPartitionsAfter(0) }
	return f.records.openMergedStream(f.records, f.name, checkRights)
}

func (f *topicFollowFile) RestoreStream(saved view.SavedStream) (tree.Stream, error) {
	return f.records.restoreMergedStream(f.records, f.name, saved)
}
