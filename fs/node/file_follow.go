package node

import (
	"context"
	"os"
	"strings"
	"time"

	"topicfs/engine/view"
	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/name"
)

// followFile is a partition's name that ends in .follow: a stream of records that waits at the end.
type followFile struct {
	dir     *partitionDir
	records records
	// name is parsed anew at each open, because a time in it may be relative to that moment.
	name string
}

var (
	_ tree.StreamFile = (*followFile)(nil)
	_ tree.Saver      = (*followFile)(nil)
)

func (f *followFile) Traits() tree.Traits {
	return tree.Traits{Mode: modeReadOnly, Transient: strings.HasPrefix(f.name, "@")}
}

func (f *followFile) Rights() access.Rights { return f.dir.recordsRights().Only(modeReadOnly) }

// unknownSize is shown for a file that has no known size. It is not 0, because sendfile would take such a file for
// empty without reading it. It is one page, as in sysfs, so GNU wc knows not to believe it.
var unknownSize = int64(os.Getpagesize())

func (f *followFile) Stat(context.Context, tree.Query) (int64, time.Time, error) {
	return unknownSize, f.records.Modified(), nil
}

// savedFollowFile is needed, though it is empty, because looking the name up again could fail or wait for a cluster.
type savedFollowFile struct{}

func (*followFile) Save() any { return savedFollowFile{} }

func init() {
	tree.RegisterKind("follow", func(_ savedFollowFile, dir *partitionDir, name string) (tree.Node, error) {
		p, err := dir.storedRecords(dir.number)
		return &followFile{dir, p, name}, err
	})
}

func (f *followFile) OpenStream() (tree.Stream, error) {
	n, err := name.Parse(f.name, time.Now(), suffixes)
	if err != nil {
		return nil, err
	}
	var s *view.Stream
	err = f.records.withRange(context.Background(), n, func(wanted record.Range) (err error) {
		s, err = view.NewStream(f.records.Partition, n.Format, wanted)
		return err
	})
	return f.newStream(s, n.Format), err
}

func (f *followFile) RestoreStream(saved view.SavedStream) (tree.Stream, error) {
	s, err := view.RestoreStream(f.records.Partition, saved)
	return f.newStream(s, saved.Format), err
}

type partitionStream struct {
	*view.Stream
	records records
	counter readCounter
}

func (f *followFile) newStream(s *view.Stream, formatName string) *partitionStream {
	return &partitionStream{s, f.records, f.dir.newReadCounter(f.dir.path, formatName)}
}

func (s *partitionStream) Read(ctx context.Context, dst []byte) (int, error) {
	n, err := s.Stream.Read(ctx, dst)
	s.counter.count(dst[:n])
	return n, err
}

func (s *partitionStream) Changed() <-chan struct{} { return s.records.Changed() }
func (s *partitionStream) EndHere()                 { s.EndAt(s.records.End()) }

func (s *partitionStream) IsReadable() bool {
	at := s.Saved()
	return at.Given > 0 || at.Offset < s.records.End() || at.Offset >= at.To
}
