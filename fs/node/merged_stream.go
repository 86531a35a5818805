package node

import (
	"context"
	"errors"
	"io"
	"time"

	"topicfs/engine/merge"
	"topicfs/engine/view"
	"topicfs/fs/tree"
	"topicfs/internal/data/record"
)

// mergedStream reads a merge that no other file shares, from start to end.
type mergedStream struct {
	merged   *merge.Merge
	reader   view.CompositeReader
	counter  readCounter
	position int64
	// end is a position, or record.NoEnd until the stream is told to end.
	end    int64
	closed chan struct{}
}

// openMergedStream opens a name that ends in .follow. checkRights is called once the merge has its partitions.
func (m *mount) openMergedStream(source mergeable, entry string, checkRights func() error) (stream tree.Stream, err error) {
	n, err := parseMergedName(entry)
	if err != nil {
		return nil, err
	}
	err = tree.RetryWhile(overtaken(n.From), func() error {
		merged, err := newMerge(context.Background(), source, n)
		if err != nil {
			return err
		}
		if err := checkRights(); err != nil {
			return err
		}
		stream, err = m.newMergedStream(source, merged, n.Format, 0, record.NoEnd)
		return err
	})
	return stream, err
}

func (m *mount) restoreMergedStream(source mergeable, entry string, saved view.SavedStream) (tree.Stream, error) {
	n, err := parseMergedName(entry)
	if err != nil {
		return nil, err
	}
	merged, err := restoreMerge(source, saved.Format)
	if merged == nil {
		return nil, errors.Join(tree.ErrGone, err)
	}
	return m.newMergedStream(source, merged, n.Format, saved.Offset, saved.To)
}

func (m *mount) newMergedStream(source mergeable, merged *merge.Merge, formatName string, position, end int64) (tree.Stream, error) {
	reader, err := merged.Open()
	if err != nil {
		return nil, err
	}
	s := &mergedStream{merged, reader, m.newReadCounter(source.readsPath(), formatName), position, end, make(chan struct{})}
	if !merged.Grows() {
		s.EndHere()
	} else if m.Backend.IsRemote() {
		go s.lookForPartitions(source)
	}
	return s, nil
}

// lookForPartitions is needed because nothing arrives from a cluster's new partition until it is fetched.
func (s *mergedStream) lookForPartitions(source mergeable) {
	tick := time.Tick(time.Second)
	for {
		source.fetchNewPartitions()
		select {
		case <-tick:
		case <-s.closed:
			return
		}
	}
}

func (s *mergedStream) Read(ctx context.Context, dst []byte) (int, error) {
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
func (s *mergedStream) Saved() view.SavedStream {
	return view.SavedStream{Format: s.merged.Name(), Offset: s.position, To: s.end}
}

func (s *mergedStream) Close() {
	close(s.closed)
	s.reader.Close()
}

func (s *mergedStream) Changed() <-chan struct{} { return s.merged.Changed() }

// EndHere sets no end if the size cannot be found, so that a read comes to the error and reports it.
func (s *mergedStream) EndHere() {
	if size, err := s.merged.Size(context.Background()); err == nil {
		s.end = min(s.end, size)
	}
}

func (s *mergedStream) IsReadable() bool {
	size, err := s.merged.Size(context.Background())
	return s.position < size || s.position >= s.end || err != nil
}
