package tree

import (
	"context"
	"errors"
	"io"
	"time"

	"topicfs/engine"
	"topicfs/engine/merge"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/name"
)

// topicStream is a merge of its own, read from start to end. OpenFile.mu guards it.
type topicStream struct {
	records       topicRecords
	merge         *merge.Merge
	topic         *engine.Topic
	reader        view.CompositeReader
	position, end int64 // end is NoEnd until the stream is told to end
	closed        chan struct{}
}

var _ followed = topicRecords{}

func (r topicRecords) Modified() time.Time { return r.topic.Modified() }

func (r topicRecords) newStream(n name.Name) (stream, error) {
	for tries := 0; ; tries++ {
		merge, err := r.newMerge(context.Background(), n)
		if err != nil {
			return nil, err
		}
		if err := r.checkPartitionsAfter(0); err != nil { // A stream's node does not note which there were.
			return nil, err
		}
		if s, err := r.streamOf(merge, 0, record.NoEnd); err == nil || tries == 10 {
			return s, err
		}
	}
}

func (r topicRecords) restoreStream(saved view.SavedStream) (stream, error) {
	topic, err := r.stored()
	if err != nil {
		return nil, err
	}
	merge, err := merge.Restore(topic, saved.Format, r.mayJoin)
	if merge == nil {
		return nil, errors.Join(errGone, err)
	}
	return r.streamOf(merge, saved.Offset, saved.To)
}

func (r topicRecords) streamOf(merge *merge.Merge, position, end int64) (stream, error) {
	topic, err := r.stored()
	if err != nil {
		return nil, err
	}
	reader, err := merge.Open()
	if err != nil {
		return nil, err
	}
	s := &topicStream{r, merge, topic, reader, position, end, make(chan struct{})}
	if !merge.Grows() {
		s.endHere()
	} else if r.t.backend.IsRemote() {
		go s.lookForPartitions()
	}
	return s, nil
}

// lookForPartitions is needed because nothing arrives from a cluster's partition until it is fetched.
func (s *topicStream) lookForPartitions() {
	for tick := time.Tick(time.Second); ; {
		s.records.fetchNewPartitions(s.merge)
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
	s.merge.Passed(s.position) // a restart can take back only this read
	n, err := s.reader.ReadAt(ctx, dst[:min(int64(len(dst)), s.end-s.position)], s.position)
	if s.position += int64(n); n > 0 || errors.Is(err, io.EOF) { // the next read meets any other error
		err = nil
	}
	return n, err
}

// Saved puts the merge's name in place of a format.
func (s *topicStream) Saved() view.SavedStream {
	return view.SavedStream{Format: s.merge.Name(), Offset: s.position, To: s.end}
}

func (s *topicStream) Close() {
	close(s.closed)
	s.reader.Close()
}

func (s *topicStream) changed() <-chan struct{} { return s.topic.Changed() }

func (s *topicStream) endHere() {
	if size, err := s.merge.Size(context.Background()); err == nil { // or else a read must come to the error
		s.end = min(s.end, size)
	}
}

func (s *topicStream) isReadable() bool {
	size, err := s.merge.Size(context.Background())
	return s.position < size || s.position >= s.end || err != nil
}
