package node

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"topicfs/engine"
	"topicfs/engine/merge"
	"topicfs/engine/view"
	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/data/record"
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

func (f *topicFollowFile) OpenStream() (stream tree.Stream, err error) {
	n, err := parseTopicName(f.name)
	if err != nil {
		return nil, err
	}
	err = tree.RetryWhile(overtaken(n.From), func() error {
		merged, err := f.records.newMerge(context.Background(), n)
		if err != nil {
			return err
		}
		// All the partitions are checked, because this node does not note which of them were there at the look-up.
		if err := f.records.checkPartitionsAfter(0); err != nil {
			return err
		}
		stream, err = f.newStream(merged, n.Format, 0, record.NoEnd)
		return err
	})
	return stream, err
}

func (f *topicFollowFile) RestoreStream(saved view.SavedStream) (tree.Stream, error) {
	n, err := parseTopicName(f.name)
	if err != nil {
		return nil, err
	}
	topic, err := f.records.stored()
	if err != nil {
		return nil, err
	}
	merged, err := merge.Restore(topic, saved.Format, f.records.mayJoin)
	if merged == nil {
		return nil, errors.Join(tree.ErrGone, err)
	}
	return f.newStream(merged, n.Format, saved.Offset, saved.To)
}

// topicStream reads a merge that no other file shares, from start to end.
type topicStream struct {
	records  topicRecords
	topic    *engine.Topic
	merged   *merge.Merge
	reader   view.CompositeReader
	counter  readCounter
	position int64
	// end is a position, or record.NoEnd until the stream is told to end.
	end    int64
	closed chan struct{}
}

func (f *topicFollowFile) newStream(merged *merge.Merge, formatName string, position, end int64) (tree.Stream, error) {
	topic, err := f.records.stored()
	if err != nil {
		return nil, err
	}
	reader, err := merged.Open()
	if err != nil {
		return nil, err
	}
	counter := f.records.newReadCounter(topic.Name(), formatName)
	s := &topicStream{f.records, topic, merged, reader, counter, position, end, make(chan struct{})}
	if !merged.Grows() {
		s.EndHere()
	} else if f.records.Backend.IsRemote() {
		go s.lookForPartitions()
	}
	return s, nil
}

// lookForPartitions is needed because nothing arrives from a cluster's new partition until it is fetched.
func (s *topicStream) lookForPartitions() {
	tick := time.Tick(time.Second)
	for {
		s.records.fetchNewPartitions(s.merged)
		select {
		case <-tick:
		case <-s.closed:
			return
		}
	}
}

func (s *topicStream) Read(ctx context.Context, dst []byte) (int, error) {
	if s.position >= s.end {
		return 0, io.EOF
	}
	s.merged.Passed(s.position) // The merge may forget what came before, since a restart can take back only this read.
	n, err := s.reader.ReadAt(ctx, dst[:min(int64(len(dst)), s.end-s.position)], s.position)
	s.position += int64(n)
	s.counter.count(dst[:n])
	if n > 0 || errors.Is(err, io.EOF) { // After a short read, the next read meets the error.
		return n, nil
	}
	return 0, err
}

// Saved puts the merge's name in place of a format, and positions in place of offsets.
func (s *topicStream) Saved() view.SavedStream {
	return view.SavedStream{Format: s.merged.Name(), Offset: s.position, To: s.end}
}

func (s *topicStream) Close() {
	close(s.closed)
	s.reader.Close()
}

func (s *topicStream) Changed() <-chan struct{} { return s.topic.Changed() }

// EndHere sets no end if the size cannot be found, so that a read comes to the error and reports it.
func (s *topicStream) EndHere() {
	if size, err := s.merged.Size(context.Background()); err == nil {
		s.end = min(s.end, size)
	}
}

func (s *topicStream) IsReadable() bool {
	size, err := s.merged.Size(context.Background())
	return s.position < size || s.position >= s.end || err != nil
}
