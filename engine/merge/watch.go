package merge

// Watch tells which partitions of one topic have changed, at a cost that does not grow with their number.
// It belongs to one goroutine at a time.
type Watch struct {
	arrivals *Arrivals
	next     int64 // The number of the arrival to ask for, or -1 if earlier changes have been missed.
	seen     int64 // How many notes there had been at the last call of Take.
}

// NewWatch returns a watch whose first Take says that any partition may have changed.
func NewWatch(arrivals *Arrivals) *Watch { return &Watch{arrivals: arrivals, next: -1, seen: -1} }

// HasNews reports whether Take has anything to tell.
func (w *Watch) HasNews() bool { return w.arrivals.notes.Load() != w.seen }

// Take returns the partitions that have changed since the last call, and perhaps one that was returned then.
// If isKnown is false, any may have changed.
func (w *Watch) Take() (numbers map[int]bool, isKnown bool) {
	if !w.HasNews() {
		return nil, true
	}
	w.seen = w.arrivals.notes.Load()
	list, next, isKnown := w.arrivals.since(w.next)
	w.next = next
	numbers = map[int]bool{}
	for _, g := range list {
		numbers[g.partition.number] = true
	}
	return numbers, isKnown
}
