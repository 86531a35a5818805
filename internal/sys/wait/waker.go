package wait

import "sync"

// Waker owns the channel on which followers wait for a partition to change.
//
// Its invariant: every channel that it gives out is closed by the next wake or end.
// A channel is made only when someone asks, so an append allocates none.
type Waker struct {
	mu      sync.Mutex
	changed chan struct{} // guarded by mu; nil unless someone has asked for it
	ended   bool          // guarded by mu; changed then stays closed
}

// Next returns a channel that the next wake closes.
func (w *Waker) Next() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.changed == nil {
		if w.changed = make(chan struct{}); w.ended {
			close(w.changed)
		}
	}
	return w.changed
}

func (w *Waker) Wake() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wakeLocked()
}

// End wakes those who wait, and keeps anyone from waiting again.
func (w *Waker) End() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wakeLocked()
	w.ended = true
}

func (w *Waker) wakeLocked() {
	if w.changed != nil && !w.ended {
		close(w.changed)
		w.changed = nil
	}
}
