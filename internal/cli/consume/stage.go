package consume

import (
	"context"
	"errors"
	"io"

	"topicfs/internal/data/format"
)

// growth is how many times more offsets a part may have than the one before it.
const growth = 4

// heldRun is a run whose output is held until it commits. It is one part unless that fails or has too much output.
// Then it goes on in smaller parts, in order, each of which commits as soon as all before it are settled.
type heldRun struct {
	*Consumer
	cursor *lockedCursor
	whole  runRange
	// end is the partition's. The run may go up to it for a record that shows whether the command works.
	end int64

	// committed is where the cursor is, and next is the first offset that has not been tried.
	committed, next int64
	// window is the most offsets in the next part.
	window int64
	// failsBefore, if it is past next, is the end of the last part that failed, so there is a bad record before it.
	failsBefore int64
	// room is how much output the spool is known to take.
	room int64
	// suspects are the records from committed to next. Each has failed alone.
	suspects []suspect
}

func (c *Consumer) runHeld(ctx context.Context, cursor *lockedCursor, whole runRange, end int64) error {
	r := &heldRun{Consumer: c, cursor: cursor, whole: whole, end: end}
	r.committed = whole.from
	r.next = whole.from
	r.window = whole.to - whole.from
	r.room = c.spool.limit
	for r.committed < whole.to {
		err := r.step(ctx)
		c.spool.cutBack(0)
		if errors.Is(err, errMoved) || errors.Is(err, errReassigned) || errors.Is(err, errReplaced) || errors.Is(err, errUnsure) {
			return err
		}
		if err != nil {
			return cursor.staysAt(r.committed, err)
		}
	}
	return nil
}

// step tries the next part.
func (r *heldRun) step(ctx context.Context) error {
	if ctx.Err() != nil {
		return errSignal
	}
	if len(r.suspects) > 0 {
		return r.examine(ctx)
	}
	if r.failsBefore > r.next {
		r.window = max(1, (r.failsBefore-r.next)/2)
	}
	part := runRange{r.whole.dir, r.next, min(r.next+r.window, r.whole.to)}
	var err error
	if part == r.whole {
		err = r.retry(ctx, firstRetryPause, func() error { return r.runAndCommit(ctx, part) })
	} else {
		err = r.runAndCommit(ctx, part)
	}
	if err == nil || ctx.Err() != nil || r.opts.Format == format.Batches {
		return err
	}
	return r.narrow(part, err)
}

func (r *heldRun) runAndCommit(ctx context.Context, part runRange) error {
	r.spool.cutBack(0)
	hasRecords, err := r.feed(ctx, part, r.spool)
	if err != nil {
		return err
	}
	output := r.spool.since(0)
	if err := r.commitUpTo(ctx, part.to, []*io.SectionReader{output}, nil); err != nil {
		return err
	}
	if hasRecords {
		r.evidence.noteSuccess(part)
	}
	if growth*output.Size() < r.room && r.window < r.whole.to-r.next {
		r.window *= growth
	}
	return nil
}

// narrow chooses a smaller part after one has failed with cause, or returns cause if that would not help.
func (r *heldRun) narrow(part runRange, cause error) error {
	isTooLarge := errors.Is(cause, errTooMuch) || errors.Is(cause, errNoRoom)
	_, failed := errors.AsType[*failure](cause)
	if !isTooLarge && (!failed || r.opts.DeadLetter == "") {
		return cause
	}
	if part == r.whole {
		r.warn("%s, offsets %d to %d: %v; going on with fewer records at a time", part.dir, part.from, part.to-1, cause)
	}
	first, err := offsetAfter(part, 0)
	if err != nil {
		return err
	}
	second, err := offsetAfter(part, 1)
	if err != nil {
		return err
	}
	r.next = first
	r.window = 1
	r.failsBefore = 0
	switch {
	case first == part.to: // Compaction has removed its records.
	case second == part.to:
		return r.suspect(first, cause)
	case isTooLarge: // Halving would fill the spool many times over, so the parts grow from one record.
		r.room = r.spool.size
	default:
		r.failsBefore = part.to
	}
	return nil
}

// commitUpTo commits the outputs of the records before an offset, and the dead letters among those, if any.
func (r *heldRun) commitUpTo(ctx context.Context, to int64, outputs []*io.SectionReader, deadLetters *io.SectionReader) error {
	var deliveries []delivery
	if deadLetters != nil {
		deliveries = append(deliveries, delivery{r.opts.DeadLetter, deadLetters, false})
	}
	for _, output := range outputs {
		if r.opts.To != "" {
			deliveries = append(deliveries, delivery{r.opts.To, output, true})
		} else if err := r.print(ctx, output); err != nil {
			return err
		}
	}
	if err := r.commit(ctx, r.cursor, r.committed, to, deliveries); err != nil {
		return err
	}
	r.committed = to
	r.next = to
	return nil
}

func (r *heldRun) print(ctx context.Context, output *io.SectionReader) error {
	if output.Size() == 0 {
		return nil
	}
	return r.feedOutput(ctx, output)
}
