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
	if path, err = filepath.Abs(path); err != nil {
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
		for reloads := 0; reloads == 0 || errors.Is(err, datadir.ErrOutdated) && reloads <= MaxReloads; reloads++ {
			p = New(store, topic, filepath.Base(path), path)
			err = p.EnsureLoaded(ctx)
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

// noTopic stands in for the topic of a partition that is read alone.
type noTopic struct{ defaults *settings.Settings }

func (t noTopic) Settings() *settings.Settings     { return t.defaults }
func (noTopic) Name() string                       { return "" }
func (noTopic) OthersThan(*Partition) []*Partition { return nil }
func (noTopic) Grew(string, int, int64)            {}
func (noTopic) StartMoved(*Partition) error        { return nil }

func (p *Partition) loadOneSegment(ctx context.Context, info fs.FileInfo) error {
	seg, err := segment.LoadAlone(p.dir, info)
	if err != nil {
		return err
	}
	p.dir.SetGaps(segment.GapsAnywhere)
	p.hasTransactions.Store(true)
	p.segments.Restore([]*segment.Segment{seg})
	err = p.recover(ctx, segment.Recovery{})
	p.segments.SetStart(seg.Base)
	p.segments.SetLogEnd(seg.Limit().Offset)
	return err
}

// Batches describes the batches that have a record of the range, hidden ones too. It
// goes on after an error that is damage.
func (p *Partition) Batches(ctx context.Context, records record.Range) iter.Seq2[segment.BatchInfo, error] {
	from, to := records.From, records.To
	return func(yield func(segment.BatchInfo, error) bool) {
		var w segment.Walker
		defer w.Release()
		segments := p.segments.All()
		for _, seg := range segments[segment.Covering(segments, from) : segment.Covering(segments, max(from, to-1))+1] {
			err := w.StartNear(ctx, seg, from)
			for err == nil || segment.IsDamage(err) {
				var b record.Batch
				b, err = w.NextBatch(from, to)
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
