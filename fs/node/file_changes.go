package node

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"time"

	"topicfs/engine/merge"
	"topicfs/engine/view"
	"topicfs/fs/access"
	"topicfs/fs/tree"
)

// changesFile is a topic's .changes: a stream with a line for each partition that gets records, or in which a
// cursor is moved back. The line is the partition's number, or "*" if any may have changed. With it, consume
// need neither visit every partition nor read every record twice.
type changesFile struct{ records topicRecords }

var (
	_ tree.StreamFile = (*changesFile)(nil)
	_ tree.Saver      = (*changesFile)(nil)
)

func (*changesFile) Traits() tree.Traits     { return tree.Traits{Mode: modeReadOnly} }
func (f *changesFile) Rights() access.Rights { return f.records.layout().rights.Only(modeReadOnly) }

func (f *changesFile) Stat(context.Context, tree.Query) (int64, time.Time, error) {
	return unknownSize, f.records.topic.Modified(), nil
}

type savedChangesFile struct {
	Granted access.Rights `cbor:"granted,omitempty"`
}

func (f *changesFile) Save() any { return savedChangesFile{f.records.granted} }

func init() {
	tree.RegisterKind("changes", func(s savedChangesFile, dir *topicDir, _ string) (tree.Node, error) {
		return &changesFile{topicRecords{dir.topicRef, s.Granted}}, nil
	})
}

func (f *changesFile) OpenStream() (tree.Stream, error) {
	scope, err := f.records.scope()
	if err != nil {
		return nil, err
	}
	return &changesStream{records: f.records, scope: scope, watch: merge.NewWatch(scope.Arrivals())}, nil
}

// RestoreStream needs nothing of the old stream, since a new one begins with "*".
func (f *changesFile) RestoreStream(view.SavedStream) (tree.Stream, error) { return f.OpenStream() }

type changesStream struct {
	records topicRecords
	scope   merge.Scope
	watch   *merge.Watch
	unread  bytes.Buffer
	isEnded bool
}

func (s *changesStream) Read(_ context.Context, dst []byte) (int, error) {
	if s.isEnded {
		return 0, io.EOF
	}
	if s.unread.Len() == 0 {
		if err := s.takeNews(); err != nil {
			return 0, err
		}
	}
	return copy(dst, s.unread.Next(len(dst))), nil
}

func (s *changesStream) takeNews() error {
	if err := s.scope.CheckPresent(); err != nil {
		return err
	}
	numbers, isKnown := s.watch.Take()
	if !isKnown {
		s.unread.WriteString("*\n")
	}
	for number := range numbers {
		if err := s.records.mayJoin(s.records.topic.Name(), number); err != nil {
			return err
		}
		fmt.Fprintln(&s.unread, number)
	}
	return nil
}

func (s *changesStream) IsReadable() bool {
	return s.isEnded || s.unread.Len() > 0 || s.watch.HasNews() || s.scope.CheckPresent() != nil
}

func (s *changesStream) Changed() <-chan struct{} { return s.scope.Changed() }
func (s *changesStream) EndHere()                 { s.isEnded = true }
func (*changesStream) Saved() view.SavedStream    { return view.SavedStream{} }
func (*changesStream) Close()                     {}
