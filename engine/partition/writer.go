package partition

// Writer appends to a partition. It is a plain value, and is safe for concurrent use.
type Writer struct {
	p        *Partition
	observer Observer // may be nil
}

// Observer is told the log's end before and after each append, while no other append can run.
type Observer interface {
	Begin(end int64)
	End(end int64)
}

// WithObserver returns a writer that reports the log's end to o before and after each append. A
// restarted worker uses that to tell what was already stored.
func (p *Partition) WithObserver(o Observer) Writer { return Writer{p, o} }
