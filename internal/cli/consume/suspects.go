package consume

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"
	"time"
)

// A record that fails alone is only a suspect, since the command may be failing on everything. It becomes a dead
// letter if the command then succeeds on another record, the witness, and fails on the suspect once more.
//
// The witness is the next record that succeeds, whose output is kept. If there is none nearby, it is a record that
// has succeeded before, or one further on. Its output is dropped, but its other effects are repeated. To spare
// that, a single suspect needs no witness if it is the last record and the command's last run has succeeded.

const (
	// mostSuspects is how many records in a row are tried before the command itself is doubted.
	mostSuspects = 10
	// mostAwaiting is how many records may have failed, with none that succeeded, for --follow to wait for more.
	mostAwaiting = 2
	// doubtPause is how soon those are tried again, in case what the command needs has come back.
	doubtPause = 10 * time.Second
)

type suspect struct {
	offset  int64
	failure *failure
}

// evidence is what this process knows of whether the command works.
type evidence struct {
	// success is the last range on which it succeeded.
	success runRange
	// isFresh means that no record has become a dead letter without a witness since then.
	isFresh bool
}

func (e *evidence) noteSuccess(r runRange) { *e = evidence{r, true} }
func (e *evidence) hasSuccess() bool       { return e.success != runRange{} }

// doubt is the error for records that fail while the command has yet to succeed on any. Another record may settle it.
type doubt struct {
	error
	suspects int
}

func (d *doubt) mayWait() bool { return d.suspects <= mostAwaiting }

// add counts the suspects of another partition, whose doubt may be nil.
func (d *doubt) add(other *doubt) *doubt {
	if other == nil {
		return d
	}
	return &doubt{other.error, other.suspects + d.suspects}
}

// suspect notes a record that has failed alone, or returns cause if it cannot become a dead letter.
func (r *heldRun) suspect(offset int64, cause error) error {
	failed, ok := asFailure(cause)
	if !ok || r.opts.DeadLetter == "" {
		return cause
	}
	r.suspects = append(r.suspects, suspect{offset, failed})
	r.next = offset + 1
	return nil
}

// asFailure reports whether a single record may be to blame for err.
func asFailure(err error) (*failure, bool) {
	if errors.Is(err, errTooMuch) {
		return &failure{err, noExit}, true
	}
	return errors.AsType[*failure](err)
}

// tryAlone runs the command on one record, and returns its output if that could be committed.
func (r *heldRun) tryAlone(ctx context.Context, dir string, offset int64) (*io.SectionReader, error) {
	before := r.spool.size
	hasRecord, err := r.feed(ctx, runRange{dir, offset, offset + 1}, r.spool)
	output := r.spool.since(before)
	if err == nil && !hasRecord {
		return output, errCompacted
	}
	if err == nil {
		err = r.checkOutput(ctx, r.cursor, output)
	}
	if err != nil {
		r.spool.cutBack(before)
	}
	return output, err
}

// errCompacted is for a record that has gone since it was found.
var errCompacted = errors.New("the record was removed by compaction")

// examine takes one step towards settling the suspects.
func (r *heldRun) examine(ctx context.Context) error {
	offset, err := offsetAfter(runRange{r.whole.dir, r.next, r.end}, 0)
	if err != nil {
		return err
	}
	if offset == r.end || len(r.suspects) == mostSuspects {
		if err := r.findWitness(ctx, offset); err != nil {
			return err
		}
		r.evidence.isFresh = false
		return r.settle(ctx, offset, nil)
	}
	output, err := r.tryAlone(ctx, r.whole.dir, offset)
	if errors.Is(err, errCompacted) {
		return nil
	}
	if err != nil {
		return r.suspect(offset, err)
	}
	r.evidence.noteSuccess(runRange{r.whole.dir, offset, offset + 1})
	return r.settle(ctx, offset+1, output)
}

// findWitness returns nil if the command works. untried is the first offset after the suspects.
func (r *heldRun) findWitness(ctx context.Context, untried int64) error {
	first := r.suspects[0]
	if len(r.suspects) == 1 && r.evidence.isFresh && !first.failure.mayNotHaveStarted() {
		return nil
	}
	var tried []runRange
	for _, candidate := range r.witnessCandidates(untried) {
		offset, err := offsetAfter(candidate, 0)
		one := runRange{candidate.dir, offset, offset + 1}
		isDeleted := errors.Is(err, syscall.ERANGE) || errors.Is(err, syscall.ENOENT)
		if isDeleted || err == nil && (offset == candidate.to || slices.Contains(tried, one)) {
			continue
		}
		if err != nil {
			return err
		}
		tried = append(tried, one)
		_, err = r.tryAlone(ctx, one.dir, offset)
		if err == nil {
			r.evidence.noteSuccess(one)
			return nil
		}
		if _, failed := asFailure(err); !failed && !errors.Is(err, errCompacted) {
			return err
		}
	}
	count := len(r.suspects) + len(tried)
	err := fmt.Errorf("%s/@%d: %w; the command has failed on each record that was tried (%d), so it may be broken, and none is a dead letter", r.whole.dir, first.offset, first.failure.error, count)
	if r.evidence.hasSuccess() {
		return err
	}
	return &doubt{err, count}
}

// witnessCandidates returns ranges whose first records are worth trying: what has succeeded before, the
// partition's last record, and some at growing distances.
func (r *heldRun) witnessCandidates(untried int64) (candidates []runRange) {
	if r.evidence.hasSuccess() {
		candidates = append(candidates, r.evidence.success)
	}
	offsets := []int64{r.end - 1, r.end - 2} // The very last offset may be a transaction's marker.
	for distance := int64(1); distance <= r.end-untried; distance *= growth {
		offsets = append(offsets, untried+distance-1)
	}
	for _, offset := range offsets {
		if offset >= untried {
			candidates = append(candidates, runRange{r.whole.dir, offset, r.end})
		}
	}
	return candidates
}

// settle gives each suspect its last tries, and commits up to an offset. last is the output of a record that
// follows the suspects, or nil.
func (r *heldRun) settle(ctx context.Context, to int64, last *io.SectionReader) error {
	var outputs []*io.SectionReader
	var dead []suspect
	for _, s := range r.suspects {
		var output *io.SectionReader
		delay := firstRetryPause
		if r.whole == (runRange{r.whole.dir, s.offset, s.offset + 1}) { // It has had its pauses, as the whole run.
			delay = 0
		}
		err := r.retry(ctx, delay, func() (err error) {
			output, err = r.tryAlone(ctx, r.whole.dir, s.offset)
			return err
		})
		failed, isFailure := asFailure(err)
		switch {
		case err == nil:
			outputs = append(outputs, output)
		case ctx.Err() != nil: // The record may not have had all its retries.
			return errSignal
		case isFailure:
			dead = append(dead, suspect{s.offset, failed})
		case !errors.Is(err, errCompacted):
			return err
		}
	}
	if last != nil {
		outputs = append(outputs, last)
	}
	letters, err := r.deadLetters(dead)
	if err != nil {
		return err
	}
	if err := r.commitUpTo(ctx, to, outputs, letters); err != nil {
		return err
	}
	r.suspects = nil
	for _, s := range dead {
		r.warn("%s/@%d is now a dead letter: %v", r.whole.dir, s.offset, s.failure)
	}
	return nil
}
