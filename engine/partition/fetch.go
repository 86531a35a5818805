package partition

import (
	"context"
	"errors"
	"syscall"
	"time"

	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/admit"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
)

// Bounds is a partition's offsets as Kafka's protocol has them.
type Bounds struct {
	// Stable is where the first open transaction starts, or else End.
	Start, Stable, End int64
}

// Bounds returns the partition's offsets.
func (p *Partition) Bounds() Bounds {
	start, end := p.Start(), p.LogEnd()
	return Bounds{Start: start, Stable: max(start, min(end, p.segments.FirstOpen())), End: end}
}

// Produce stores what one of Kafka's clients has sent, and returns its first offset. A repeat of an
// idempotent producer's batch gets the offset that it got before.
func (p *Partition) Produce(ctx context.Context, raw []byte) (offset int64, err error) {
	batches, err := admit.Produced(raw, p.dir.Settings(), p.dir.Clock.Now().UnixMilli())
	if err != nil {
		return -1, err
	}
	first := record.Batch(raw[:batches[0].Size])
	first.SetLeaderEpoch(0)
	if first.HasOwnProducer() {
		err = p.producers.indexAll(ctx)
	}
	if err == nil {
		offset, err = p.appender.produce(raw, batches)
	}
	if err == nil {
		return offset, nil
	}
	if first.HasOwnProducer() && !errors.Is(err, syscall.EINVAL) {
		p.appender.mu.Lock()
		defer p.appender.mu.Unlock()
		p.producers.noteRefused(first)
	}
	return -1, err
}

// produce takes mu.
func (a *appender) produce(raw []byte, batches []record.Built) (offset int64, err error) {
	first := record.Batch(raw[:batches[0].Size])
	offset, repeats := a.producers.findRepeat(first)
	if repeats { // It needs no room, but must be as durable as the first answer would have promised.
		if err := a.whileIdle(a.writable); err != nil {
			return offset, err
		}
		return offset, a.syncIfDue(a.dir.Settings())
	}
	err = a.runAppend(needOfBatches(batches), nil, func(set *settings.Settings, now time.Time) error {
		offset, repeats = a.producers.findRepeat(first)
		if repeats { // Another connection has just stored it.
			return nil
		}
		if err := a.producers.checkSequence(first); err != nil {
			return err
		}
		offset = a.segments.LogEnd()
		a.assignOffsets(raw, batches)
		_, err := a.write(raw, batches, set, now)
		return err
	})
	return offset, err
}

// FetchResult is the answer to a fetch.
type FetchResult struct {
	Bounds
	segment.Fetched
}

// Fetch returns the stored batches from an offset on, as far as one segment has them.
func (p *Partition) Fetch(ctx context.Context, want segment.Want) (FetchResult, error) {
	for from := want.Offset; ; {
		answer := FetchResult{Bounds: p.Bounds()}
		until := answer.End
		if want.Committed {
			until = answer.Stable
		}
		if want.Offset < answer.Start || want.Offset > answer.End {
			return answer, segmentset.OutOfRange(answer.Start, answer.End, "offset %d is outside the partition", want.Offset)
		}
		if from >= until || want.Bytes <= 0 && !want.AtLeastOne {
			answer.More = from < until
			return answer, p.dir.Readable()
		}
		segments := p.segments.All()
		i := segment.Covering(segments, from)
		isLast := i+1 == len(segments)
		found, err := segments[i].Fetch(ctx, from, until, want)
		switch {
		case err == nil && found.Size > 0:
			found.More = found.More || !isLast && segments[i+1].Base < until
			answer.Fetched = found
			return answer, nil
		case errors.Is(err, segment.ErrGone) && ctx.Err() == nil: // Look again in the segment that has replaced it.
		case err != nil || found.More || isLast:
			answer.More = found.More
			return answer, p.segments.ReadError(err, from)
		default: // Compaction has left nothing from there on in this segment.
			from = segments[i+1].Base
		}
	}
}
