package segment

import "time"

// aheadLifetime bounds how old a check may be. The page cache could lose the bytes, and read them from the disk again.
const aheadLifetime = time.Second

// Ahead is the answer to the fetch that a client is likely to make next. It holds no file open, and never changes.
type Ahead struct {
	from      int64
	committed bool
	found     Fetched
	checkedAt time.Time
}

// CheckAhead finds the batches that follow f, for the same want. Call it while the client reads f. It returns
// nil unless they fill an answer, since more might arrive for one that is not full.
func (f *Fetched) CheckAhead(until int64, want Want) *Ahead {
	if f.Size == 0 || !f.More {
		return nil
	}
	w := Walker{scanner: scanner{mapped: true}}
	defer w.Release()
	w.start(f.seg, f.end)
	found, err := w.fetch(f.end.Offset, until, want)
	if err != nil || found.Size == 0 || !found.More {
		return nil
	}
	return &Ahead{f.end.Offset, want.Committed, found, f.seg.dir.Clock.Now()}
}

// answers reports false if a is nil.
func (a *Ahead) answers(s *Segment, from, until int64, want Want) bool {
	if a == nil || a.found.seg != s || a.from != from || a.committed != want.Committed {
		return false
	}
	fits := a.found.Size <= want.Bytes && a.found.end.Offset <= until
	return fits && s.dir.Clock.Now().Sub(a.checkedAt).Abs() < aheadLifetime
}
