package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"topicfs/internal/data/admit"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/vfs"
	"topicfs/internal/wire"
)

// Wire returns the partition as this module's listener uses it.
func (p *Partition) Wire() wire.Log { return wireLog{p} }

type wireLog struct{ *Partition }

func (p wireLog) Bounds() wire.Bounds {
	start, end := p.Start(), p.LogEnd()
	return wire.Bounds{Start: start, Stable: max(start, min(end, p.bounds.firstOpen.Load())), End: end}
}

func (p wireLog) Commit(cursor string, saved Cursor) error {
	if end := p.LogEnd(); saved.Offset < 0 || saved.Offset > end {
		return pastTheEnd(saved.Offset, p.Start(), end)
	}
	return p.saveCursor(cursor, saved)
}

func (p wireLog) Produce(ctx context.Context, raw []byte) (offset int64, err error) {
	batches, err := admit.Produced(raw, p.settings(), p.clock.Now().UnixMilli())
	if err != nil {
		return -1, err
	}
	first := record.Batch(raw[:batches[0].Size])
	if first.SetLeaderEpoch(0); first.HasOwnProducer() {
		err = p.segments.learnProducers(ctx)
	}
	if err == nil {
		offset, err = p.appender.produce(raw, batches)
	}
	if err != nil {
		p.appender.noteUnstored(first, err)
		return -1, err
	}
	return offset, nil
}

// produce takes mu.
func (a *appender) produce(raw []byte, batches []record.Built) (offset int64, err error) {
	first := record.Batch(raw[:batches[0].Size])
	offset, repeats := a.segments.findRepeat(first)
	if repeats { // it needs no room, but must be as durable as the first answer would have promised
		return offset, cmp.Or(a.whileIdle(a.writable), a.syncIfDue(a.settings()))
	}
	err = a.runAppend(needOfBatches(batches), nil, func(set *settings.Settings, now time.Time) error {
		if offset, repeats = a.segments.findRepeat(first); repeats { // another connection has just stored it
			return nil
		} else if err := a.checkSequence(first); err != nil {
			return err
		}
		offset = a.bounds.logEnd.Load()
		a.assignOffsets(raw, batches)
		_, err := a.write(raw, batches, set, now)
		return err
	})
	return offset, err
}

func (p wireLog) Fetch(ctx context.Context, want wire.Want) (run wire.Run, err error) {
	for from := want.Offset; ; {
		run = wire.Run{Bounds: p.Bounds()}
		until := run.End
		if want.Committed {
			until = run.Stable
		}
		if want.Offset < run.Start || want.Offset > run.End {
			return run, outOfRange(run.Start, run.End, "offset %d is outside the partition", want.Offset)
		} else if run.More = from < until && want.Bytes <= 0 && !want.AtLeastOne; from >= until || run.More {
			return run, p.readable()
		}
		segments := p.segments.all()
		i := covering(segments, from)
		fault := vfs.Guard(func() { err = segments[i].fetch(ctx, from, until, want, &run) })
		if err = cmp.Or(fault, err); err == nil && run.Size > 0 {
			var f vfs.File
			if f, err = segments[i].acquire(); err == nil {
				run.Fd, run.Release = f.Fd(), segments[i].file.Release
				run.More = run.More || i+1 < len(segments) && segments[i+1].base < until
				return run, nil
			}
		}
		switch {
		case errors.Is(err, errSegmentGone) && ctx.Err() == nil:
		case err != nil || run.More || i+1 == len(segments):
			return wire.Run{Bounds: run.Bounds, More: run.More}, p.segments.readError(err, from)
		default:
			from = segments[i+1].base // compaction has left nothing from there on in this one
		}
	}
}

// fetch finds the batches for a run, and checks them in place. It stops short of damage, unless that comes first.
func (s *segment) fetch(ctx context.Context, from, until int64, want wire.Want, run *wire.Run) error {
	w := walker{scanner: scanner{mapped: true}}
	defer w.release()
	err := w.startNear(ctx, s, from)
	for listed := map[int64]bool{}; err == nil; {
		var b record.Batch
		if b, err = w.nextBatch(from, until); err != nil {
			break
		}
		if run.Size == 0 {
			run.Position = w.batchAt.Position
		}
		fits := run.Size+len(b) <= want.Bytes || run.Size == 0 && want.AtLeastOne
		if run.More = !fits || w.batchAt.Position != run.Position+int64(run.Size); run.More {
			return nil
		}
		if want.Committed && b.Transactional() {
			if err = s.listIfAborted(b, listed, run); err != nil {
				break
			}
		}
		if run.Size += len(b); b.Magic() < 2 {
			run.Records++
		} else if !b.Control() {
			run.Records += int64(b.Count())
		}
	}
	if run.More = !isEnd(err) && run.Size > 0; isEnd(err) || run.More {
		return nil
	}
	return err
}

// listIfAborted lists a transaction once. A consumer passes over its producer's batches from there to the next marker.
func (s *segment) listIfAborted(b record.Batch, listed map[int64]bool, run *wire.Run) error {
	producer := b.Producer().ID
	if b.Control() {
		delete(listed, producer)
	} else if !listed[producer] && b.Count() > 0 {
		fate, err := s.home.outcomeOf(s, producer, b.LastOffset())
		if listed[producer] = fate == aborted; listed[producer] {
			run.Aborted = append(run.Aborted, wire.Aborted{Producer: producer, Offset: b.FirstOffset()})
		}
		return err
	}
	return nil
}
