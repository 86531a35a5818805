package engine

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"os"
	"path/filepath"
	"sync/atomic"

	"topicfs/index"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

// Inspect opens one partition's directory, or one segment's file, for reading
// only and with no store. A segment alone cannot tell how its transactions
// end, so all its records are shown. Call done when finished.
func Inspect(ctx context.Context, path string, opts Options) (p *Partition, done func(), err error) {
	if path, err = filepath.Abs(path); err != nil {
		return nil, nil, err
	}
	opts.ReadOnly = true
	shared := newResources(filepath.Dir(path), opts)
	info, err := shared.disk.Stat(path)
	if err != nil {
		return nil, nil, err
	}
	var defaults atomic.Pointer[settings.Settings]
	defaults.Store(new(settings.Resolve()))
	if info.IsDir() {
		for reloads := 0; reloads == 0 || errors.Is(err, datadir.ErrOutdated) && reloads <= maxReloads; reloads++ {
			p = newPartition(shared, filepath.Base(path), path, &defaults)
			err = p.ensureLoaded(ctx)
		}
	} else {
		shared.readUncommitted = true
		p = newPartition(shared, filepath.Base(path), filepath.Dir(path), &defaults)
		err = p.loadOneSegment(ctx, info)
	}
	if err == nil && p.segments.active().name.Load().log == "" {
		err = invalid("%s holds no segment; name a partition's directory, such as DATA/orders-0", path)
	}
	if err != nil {
		p.release()
		return nil, nil, err
	}
	return p, p.release, nil
}

func (p *Partition) loadOneSegment(ctx context.Context, info os.FileInfo) error {
	base, suffix, named := datadir.ParseSegmentName(info.Name())
	seg := newSegment(p.home, base)
	seg.name.Store(&segmentNames{log: info.Name()})
	seg.end.Position, seg.modified = info.Size(), info.ModTime()
	if !named || suffix != datadir.LogSuffix { // its name does not give its base offset
		sc := scanner{seg: seg, limit: seg.end}
		b, flaw, err := sc.batchAt(0)
		if flaw == nil && err == nil {
			base = b.FirstOffset()
		}
		sc.release()
		seg.file.Drop()
		if flaw != nil || err != nil {
			return invalid("%s does not start with a Kafka batch: %w", seg.logPath(), errors.Join(flaw, err))
		}
		seg.base, seg.sum = base, emptySummary(base)
	}
	p.sparse.Store(true)
	p.segments.restore([]*segment{seg})
	err := p.recover(ctx, recovery{})
	p.bounds.start.Store(base)
	p.bounds.logEnd.Store(seg.end.Offset)
	return err
}

// Batch describes a stored batch. It is a plain value.
type Batch struct {
	Segment, Position       int64 // the segment's base offset, and where in it the batch starts
	Size                    int
	FirstOffset, LastOffset int64
	Records                 int64
	Magic                   int
	Codec                   string
	MaxTimestamp            int64
	Transactional, Control  bool
	ProducerID              int64 // or -1
	LeaderEpoch             int32 // or -1
}

// Batches describes the batches that have a record of the range, hidden ones too. It
// goes on after an error that is damage.
func (p *Partition) Batches(ctx context.Context, records Range) iter.Seq2[Batch, error] {
	from, to := records.From, records.To
	return func(yield func(Batch, error) bool) {
		var w walker
		defer w.release()
		segments := p.segments.all()
		for _, seg := range segments[covering(segments, from) : covering(segments, max(from, to-1))+1] {
			err := w.startNear(ctx, seg, from)
			for err == nil || isDamage(err) {
				var b record.Batch
				b, err = w.nextBatch(from, to)
				if isDamage(err) && !yield(Batch{}, err) {
					return
				}
				wanted := err == nil && (records.Period == record.AllTime || b.HasRecordIn(records.Period))
				if wanted && !yield(w.describe(b)) {
					return
				}
			}
			if !isEnd(err) {
				yield(Batch{}, err)
				return
			}
		}
	}
}

func (w *walker) describe(b record.Batch) (Batch, error) {
	info := Batch{
		Segment: w.seg.base, Position: w.batchAt.Position, Size: len(b),
		FirstOffset: b.FirstOffset(), LastOffset: b.LastOffset(), Magic: int(b.Magic()), Codec: b.Codec().String(),
		MaxTimestamp: b.MaxTimestamp(), Transactional: b.Transactional(), Control: b.Control(), ProducerID: -1, LeaderEpoch: b.LeaderEpoch(),
	}
	if b.Magic() == 2 {
		info.Records, info.ProducerID = int64(b.Count()), b.Producer().ID
		return info, nil
	}
	for w.open(b); w.decoder.Next(&w.record); {
		info.Records++
	}
	return info, w.undecodable()
}

// ReadIndex returns the names of an index file's columns and its entries, with
// absolute offsets. It fails with ENOTSUP if the file's name is no index's.
func ReadIndex(path string) (columns []string, entries [][]int64, err error) {
	base, suffix, _ := datadir.ParseSegmentName(filepath.Base(path))
	var layout index.Layout
	relative := math.MaxInt
	switch {
	case suffix == datadir.OffsetsSuffix:
		columns, layout, relative = []string{"offset", "position"}, offsetLayout, 0
	case suffix == datadir.TimesSuffix:
		columns, layout, relative = []string{"timestamp", "offset"}, timeLayout, 1
	case suffix == datadir.GapsSuffix:
		columns, layout = []string{"position", "offset"}, gapLayout
	case suffix == datadir.DatesSuffix:
		columns, layout, relative = []string{"offset", "earliest", "latest"}, dateLayout, 0
	case filepath.Ext(suffix) == datadir.PositionSuffix:
		columns, layout, relative = []string{"offset", "position", "rendered"}, positionLayout, byOffset
	default:
		return nil, nil, fault.Of(errNoIndex, "%s is not an index", path)
	}
	raw, err := index.ReadAll(vfs.OS{}, path, layout)
	for _, e := range raw {
		if relative < len(e) {
			e[relative] += base
		}
		entries = append(entries, e[:len(layout)])
	}
	if err != nil {
		err = fmt.Errorf("cannot read the index: %w", err)
	}
	return columns, entries, err
}
