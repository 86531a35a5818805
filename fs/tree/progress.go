package tree

import (
	"math"

	"topicfs/internal/backend"
	"topicfs/internal/daemon/stash"
	"topicfs/internal/data/ingest"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
)

// lastClose stands for the request that stores a file's unfinished line.
const lastClose = math.MaxUint64

var errOutcomeUnknown = fault.Of(ingest.ErrOutcomeUnknown, "the outcome is unknown: the daemon restarted while the records were on their way, so some may be stored")

// progress notes in the stash what a write has stored so far. If the process dies, the next makes
// the write again from the same state, so each partition is given the same records in the same
// order. It passes over as many as were noted. OpenFile.mu guards it.
type progress struct {
	file  *OpenFile
	notes stash.Codec // those that go to the stash with the next
	writeProgress
}

// writeProgress is the part of a progress that is about one write.
type writeProgress struct {
	request uint64
	begun   bool // this process has started on it
	noted   bool // the stash has notes of it

	// These decide where routed records go, besides their keys.
	count      int // of partitions, or 0 if that is yet to be asked
	firstTurn  uint32
	hasTurn    bool
	turnsTaken uint32

	// These are what an earlier process did.
	stored  map[int]int64 // offsets, by partition number
	unknown bool
}

// The kinds of note. Their numbers are part of the stash's layout.
const (
	noteRequest = iota // the write's id
	noteCount          // the count of partitions
	noteTurn           // the first turn
	noteBegin          // a partition's number, and its end before an append
	noteStored         // a partition's number, and how many offsets that append took
)

func (g *progress) note(kind, a, b int64) { stash.Numbers(&g.notes, &kind, &a, &b) }

func (g *progress) saveNotes() {
	change := handover.PutBytes
	if g.noted {
		change = handover.AppendBytes
	}
	g.noted = true
	g.file.t.stash.Apply(change(g.file.key(handover.Progress), g.notes.Take()))
}

// begin starts on a write, or goes on with the one that was restored. If another was, that one was
// never finished, so the file's unfinished line may or may not be stored.
func (g *progress) begin(request uint64) {
	if g.begun = true; g.noted {
		g.unknown = g.unknown || g.request != request
		return
	}
	g.request = request
	g.notes.Take()
	g.note(noteRequest, int64(request), 0)
}

// finish returns the change that must reach the stash together with the result of a write that has begun.
func (g *progress) finish() (change handover.Change) {
	if !g.begun {
		return change
	}
	if g.noted {
		change = handover.Delete(g.file.key(handover.Progress))
	}
	g.writeProgress = writeProgress{}
	return change
}

// partitionCount returns what ask says, but the same for all of a write.
func (g *progress) partitionCount(ask func() (int, error)) (int, error) {
	if g.count > 0 {
		return g.count, nil
	}
	count, err := ask()
	if err == nil && g.begun {
		g.count = count
		g.note(noteCount, int64(count), 0)
	}
	return count, err
}

// turn is given the topic's next turn for a record with no key. Within a write it returns turns
// that follow each other, even if other files take some in between.
func (g *progress) turn(next uint32) uint32 {
	if !g.hasTurn {
		g.firstTurn, g.hasTurn = next, true
		g.note(noteTurn, int64(next), 0)
	}
	g.turnsTaken++
	return g.firstTurn + g.turnsTaken - 1
}

// sink returns the way to append to a partition. It serves all of the file's writes.
func (g *progress) sink(number int, p backend.Partition) ingest.Sink {
	w := &witness{g: g, number: number}
	return ingest.Skipping(p.WithObserver(w), w)
}

// witness is one partition's part of a progress.
type witness struct {
	g      *progress
	number int
	began  int64
}

func (w *witness) Begin(end int64) {
	w.began = end
	w.g.note(noteBegin, int64(w.number), end)
	w.g.saveNotes()
}

func (w *witness) End(end int64) {
	w.g.note(noteStored, int64(w.number), end-w.began)
	w.g.saveNotes()
}

func (w *witness) Left() int64        { return w.g.stored[w.number] }
func (w *witness) Pass(offsets int64) { w.g.stored[w.number] -= offsets }

// restore reads an earlier process's notes. If that died inside an append, the log's end tells how
// far it got. So this must come before any other append, and saves what it finds.
func (g *progress) restore(logEnd func(number int) (int64, error)) {
	var open *witness
	for c := stash.Reader(g.file.t.stash.Get(g.file.key(handover.Progress))); c.More(); {
		var kind, a, b int64
		switch stash.Numbers(c, &kind, &a, &b); kind {
		case noteRequest:
			g.writeProgress = writeProgress{request: uint64(a), noted: true, stored: map[int]int64{}}
		case noteCount:
			g.count = int(a)
		case noteTurn:
			g.firstTurn, g.hasTurn = uint32(a), true
		case noteBegin:
			if open = (&witness{g, int(a), b}); b == ingest.Remote {
				open, g.unknown = nil, true
			}
		case noteStored:
			g.stored[int(a)] += b
			open = nil
		}
	}
	if open == nil {
		return
	}
	if end, err := logEnd(open.number); err == nil && end >= open.began {
		g.stored[open.number] += end - open.began
		open.End(end)
	} else {
		g.unknown = true
		open.Begin(ingest.Remote)
	}
}
