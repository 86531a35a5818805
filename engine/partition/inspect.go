package partition

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"path/filepath"
	"syscall"

	"topicfs/engine/segment"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
)

// Inspect opens one partition's directory, or one segment's file, for reading only and with no store. A segment
// alone cannot tell how its transactions end, so all its records are shown. Call done when finished.
func Inspect(ctx context.Context, path string, opts Options) (p *Partition, done func(), err error) {
	path, err = filepath.Abs(path)
	if err != nil {
		return nil, nil, err
	}
	opts.ReadOnly = true
	store := NewResources(filepath.Dir(path), opts)
	info, err := store.ForSegments.Disk.Stat(path)
	if err != nil {
		return nil, nil, err
	}
	topic := noTopic{defaults: new(settings.Resolve())}
	if info.IsDir() {
		for range 1 + MaxReloads {
			p = New(store, topic, filepath.Base(path), path)
			err = p.EnsureLoaded(ctx)
			if !errors.Is(err, datadir.ErrOutdated) {
				break
			}
		}
	} else {
		store.ForSegments.ReadUncommitted = true
		p = New(store, topic, filepath.Base(path), filepath.Dir(path))
		err = p.loadOneSegment(ctx, info)
	}
	if err == nil && !p.segments.Active().HasFile() {
		err = fault.New(syscall.EINVAL, "%s holds no segment; name a partition's directory, such as DATA/orders-0", path)
	}
	if err != nil {
		p.release()
		return nil, nil, err
	}
	return p, p.release, nil
}

// noTopic is the Topic of a partition that Inspect opens with no store.
type noTopic struct{ defaults *settings.Settings }

func (t noTopic) Settings() *settings.Settings     { return t.defaults }
func (noTopic) Name() string                       { return "" }
func (noTopic) IDToSave() (datadir.TopicID, bool)  { return datadir.TopicID{}, false }
func (noTopic) FirstEpoch() int32                  { return 0 }
func (noTopic) OthersThan(*Partition) []*Partition { return nil }
func (noTopic) Grew(string, int, int64)            {}
func (noTopic) StartMoved(*Partition) error        { return nil }

func (p *Partition) loadOneSegment(ctx context.Context, info fs.FileInfo) error {
	seg, err := segment.LoadAlone(p.dir, info)
	if err != nil {
		return err
	}
	p.durability.assume(allFeatures)
	p.segments.Restore([]*segment.Segment{seg})
	err = p.recover(ctx, segment.Recovery{})
	p.segments.SetStart(seg.Base)
	p.segments.SetLogEnd(seg.Limit().Offset)
	return err
}

// Batches describes each stored batch that has a record in the range, even transaction markers and
// aborted batches. It yields an error for damage and then goes on. Any other error ends it.
func (p *Partition) Batches(ctx context.Context, records record.Range) iter.Seq2[segment.BatchInfo, error] {
	return func(yield func(segment.BatchInfo, error) bool) {
		var w segment.Walker
		defer w.Release()
		from := records.From
		for _, seg := range p.segmentsWith(records.From, records.To) {
			err := w.StartNear(ctx, seg, from)
			for err == nil || segment.IsDamage(err) || errors.Is(err, segment.ErrGone) && seg.Latest() != seg {
				if errors.Is(err, segment.ErrGone) { // A packed copy has taken the segment's place.
					seg = seg.Latest()
					err = w.StartNear(ctx, seg, from)
					continue
				}
				var b record.Batch
				if b, err = w.NextBatch(from, records.To); err == nil {
					from = b.LastOffset() + 1
				}
				if segment.IsDamage(err) && !yield(segment.BatchInfo{}, err) {
					return
				}
				wanted := err == nil && (records.Period == record.AllTime || b.HasRecordIn(records.Period))
				if wanted && !yield(w.Describe(b)) {
					return
				}
			}
			if !errors.Is(err, io.EOF) {
				yield(segment.BatchInfo{}, err)
				return
			}
		}
	}
}
