package ingest

import (
	"bytes"
	"math"
	"regexp"

	"topicfs/internal/data/admit"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
)

// Observer is told a log's end just before an append stores anything, and again just after. No other append
// comes in between. So if End is never called, every record from Begin's offset on belongs to this append.
type Observer interface {
	Begin(end int64)
	End(end int64)
}

// Remote is given to Begin in place of an offset by a cluster's log, whose end tells nothing because other
// clients append to it too. End is then never called.
const Remote = -1

// LastClose is the request to give Progress.Begin before a file's unfinished line is stored.
const LastClose = math.MaxUint64

var errInterrupted = fault.Of(ErrOutcomeUnknown, "the outcome is unknown: the daemon restarted while the records were on their way, so some may be stored")

// Progress notes, for the next process, how many records an open file's current write has stored in each
// partition. If this process dies, the next makes the write again from the same State, so each partition is
// offered the same records in the same order. It skips as many as were noted. Progress is not safe for concurrent use.
type Progress struct {
	handover handover.Store
	key      handover.Key
	write    currentWrite

	// Notes are made twice in every write, so these spare them an allocation.
	note    handover.Numbers
	changes [2]handover.Change
}

type currentWrite struct {
	request uint64
	begun   bool // This process has started on the write.
	noted   bool // The handover store has notes of the write.

	// Besides their keys, these decide where a router sends records, so a second attempt must use the same.
	partitions int
	firstTurn  *uint32
	turnsTaken uint32
	// joining decides where records end, so a second attempt must use the same too.
	joining joinRule

	// These say what an earlier process did.
	toSkip         map[int]int64 // It stored this many offsets, by partition number.
	outcomeUnknown bool
}

// notePlan comes with a noteBefore, if anything but the records themselves decides how they are stored.
type notePlan struct {
	Partitions int     `cbor:"partitions,omitempty"`
	FirstTurn  *uint32 `cbor:"first_turn,omitempty"`
	savedJoinRule
}

// noteBefore is saved before each append.
type noteBefore struct {
	Partition int    `cbor:"partition,omitempty"`
	LogEnd    int64  `cbor:"log_end,omitempty"`
	Request   uint64 `cbor:"request,omitempty"`
}

// noteAfter is saved after each append, and is about the partition of the note before it.
type noteAfter struct {
	Offsets *int64 `cbor:"offsets,omitempty"`
}

// anyNote can be decoded from each kind of note.
type anyNote struct {
	notePlan
	noteBefore
	noteAfter
}

// NewProgress returns a Progress that keeps its notes under key.
func NewProgress(store handover.Store, key handover.Key) *Progress {
	return &Progress{handover: store, key: key}
}

// Begin starts on a write, or goes on with the one that was restored. It fails with ErrOutcomeUnknown if
// it cannot tell what an earlier process stored.
func (p *Progress) Begin(request uint64) error {
	w := &p.write
	w.begun = true
	if !w.noted {
		w.request = request
	}
	// If the notes are of another write, that was never finished, and the file's unfinished line may be stored already.
	if w.outcomeUnknown || w.request != request {
		return errInterrupted
	}
	return nil
}

// Finish ends the write that has begun, if any. The change that it returns must be applied together with the write's result.
func (p *Progress) Finish() (change handover.Change) {
	if !p.write.begun {
		return change
	}
	if p.write.noted {
		change = handover.Delete(p.key)
	}
	p.write = currentWrite{}
	return change
}

// save adds p.note to the saved notes, in one step with plan, which may do nothing.
func (p *Progress) save(plan handover.Change) {
	p.changes = [...]handover.Change{plan, handover.AppendBytes(p.key, p.note)}
	p.handover.Apply(p.changes[:]...)
	p.write.noted = true
}

func (p *Progress) saveBefore(number int, logEnd int64) {
	var addPlan handover.Change
	if plan := (notePlan{p.write.partitions, p.write.firstTurn, p.write.joining.save()}); plan != (notePlan{}) {
		addPlan = handover.Append(p.key, plan)
	}
	p.note = handover.NewNumbers(p.note).Int("partition", int64(number)).Int("log_end", logEnd).Uint("request", p.write.request)
	p.save(addPlan)
}

func (p *Progress) saveAfter(offsets int64) {
	p.note = handover.NewNumbers(p.note).Int("offsets", offsets)
	p.save(handover.Change{})
}

// Restore reads an earlier process's notes. If that process died inside an append, the log's end tells how
// far the append got. So Restore must come before any other append, and it notes what it finds.
func (p *Progress) Restore(logEnd func(number int) (int64, error)) error {
	notes, err := handover.LoadList[anyNote](p.handover, p.key)
	if len(notes) == 0 {
		return err
	}
	p.write = currentWrite{noted: true, toSkip: map[int]int64{}}
	w := &p.write
	var plan notePlan
	var last noteBefore
	for _, n := range notes {
		switch {
		case n.notePlan != notePlan{}:
			plan = n.notePlan
		case n.Offsets != nil:
			w.toSkip[last.Partition] += *n.Offsets
		default:
			last = n.noteBefore
			w.outcomeUnknown = w.outcomeUnknown || n.LogEnd == Remote
		}
	}
	w.request = last.Request
	w.partitions = plan.Partitions
	w.firstTurn = plan.FirstTurn
	w.joining, err = plan.restore()
	if err != nil {
		return err
	}
	if notes[len(notes)-1].Offsets != nil || w.outcomeUnknown {
		return nil
	}
	if end, err := logEnd(last.Partition); err == nil && end >= last.LogEnd {
		w.toSkip[last.Partition] += end - last.LogEnd
		p.saveAfter(end - last.LogEnd)
	} else {
		w.outcomeUnknown = true
		p.saveBefore(last.Partition, Remote)
	}
	return nil
}

// partitionCount returns what ask says, but the same number throughout a write.
func (p *Progress) partitionCount(ask func() (int, error)) (int, error) {
	if p.write.partitions > 0 {
		return p.write.partitions, nil
	}
	count, err := ask()
	if err == nil && p.write.begun {
		p.write.partitions = count
	}
	return count, err
}

// turn is given the topic's next turn for a record that has no key. Within one write it returns
// consecutive turns, even if other files take some in between, so that a second attempt gets the same ones.
func (p *Progress) turn(next uint32) uint32 {
	w := &p.write
	if w.firstTurn == nil {
		w.firstTurn = new(next)
	}
	w.turnsTaken++
	return *w.firstTurn + w.turnsTaken - 1
}

// Sink returns a sink for a partition that notes each append, and skips what an earlier process has stored.
// It serves all of the file's writes.
func (p *Progress) Sink(number int, open func(Observer) Sink) Sink { return p.newSink(number, open) }

func (p *Progress) newSink(number int, open func(Observer) Sink) *resumingSink {
	s := &resumingSink{progress: p, number: number}
	s.Sink = open(s)
	return s
}

// resumingSink calls its Sink even if it has skipped every record, since that may still have to sync them.
type resumingSink struct {
	Sink
	progress  *Progress
	number    int
	endBefore int64
}

func (s *resumingSink) Begin(end int64) {
	s.endBefore = end
	s.progress.saveBefore(s.number, end)
}

func (s *resumingSink) End(end int64) { s.progress.saveAfter(end - s.endBefore) }

func (s *resumingSink) toSkip() int64         { return s.progress.write.toSkip[s.number] }
func (s *resumingSink) skipped(offsets int64) { s.progress.write.toSkip[s.number] -= offsets }

// Multiline gives a write that has begun to store records the answer that it got before, whatever the settings are now.
func (s *resumingSink) Multiline() (start *regexp.Regexp, maxBatch int) {
	w := &s.progress.write
	if !w.noted {
		w.joining.start, w.joining.maxBatch = s.Sink.Multiline()
	}
	return w.joining.start, w.joining.maxBatch
}

func (s *resumingSink) Append(records ...record.Record) (int, error) {
	skip := min(s.toSkip(), int64(len(records)))
	if skip > 0 {
		s.skipped(skip)
	}
	n, err := s.Sink.Append(records[skip:]...)
	return int(skip) + n, err
}

func (s *resumingSink) AppendLines(lines []byte) (size, count int, err error) {
	for s.toSkip() > 0 && size < len(lines) {
		size += bytes.IndexByte(lines[size:], '\n') + 1
		count++
		s.skipped(1)
	}
	moreSize, moreCount, err := s.Sink.AppendLines(lines[size:])
	return size + moreSize, count + moreCount, err
}

func (s *resumingSink) AppendBatches(raw []byte) (size, count int, err error) {
	for s.toSkip() > 0 && size < len(raw) {
		var d record.Decoder
		batch, contents, err := admit.Next(&d, raw[size:])
		d.Release()
		if err != nil {
			break // The sink will refuse this batch too, and report why.
		}
		size += len(batch)
		count++
		if contents.Records > 0 {
			s.skipped(contents.Span)
		}
	}
	moreSize, moreCount, err := s.Sink.AppendBatches(raw[size:])
	return size + moreSize, count + moreCount, err
}
