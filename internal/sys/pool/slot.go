package pool

import (
	"io"
	"sync/atomic"

	"topicfs/internal/sys/lru"
)

// Slot holds one thing that is opened on demand. The zero value is ready. A slot is safe for concurrent
// use, and must not be copied. The first Acquire sets pool for good, and that pool's mu guards the rest.
type Slot[T io.Closer] struct {
	pool    atomic.Pointer[Pool]
	link    lru.Link[openSlot]
	thing   T
	isOpen  bool
	opening bool
	stale   bool // Drop was called while open was running
	users   int
	dropped []io.Closer // dropped while in use, and closed once the slot has no user
}

// Acquire returns the thing, calling open if it is not open. Unless it fails,
// the thing stays open until Release. It never waits for room, only for another
// caller who is opening the same slot.
func (s *Slot[T]) Acquire(p *Pool, open func() (T, error)) (T, error) {
	if !s.pool.CompareAndSwap(nil, p) && s.pool.Load() != p {
		panic("pool: one slot used with two pools")
	}
	p.mu.Lock()
	for s.opening {
		p.opened.Wait()
	}
	if s.isOpen {
		s.users++
		s.link.Remove()
		thing := s.thing
		p.mu.Unlock()
		return thing, nil
	}
	s.opening, s.stale = true, false
	p.mu.Unlock()
	return s.fill(p, open)
}

func (s *Slot[T]) fill(p *Pool, open func() (T, error)) (thing T, err error) {
	succeeded := false
	defer func() { // This is deferred so that a panic in open leaves nobody waiting.
		p.mu.Lock()
		s.opening = false
		p.opened.Broadcast()
		if succeeded {
			p.open++
			s.users++
			s.thing, s.isOpen = thing, true
			if s.stale {
				s.dropped = append(s.dropped, s.take())
			}
		}
		p.unlockAndClose(nil)
	}()
	thing, err = open()
	succeeded = err == nil
	return thing, err
}

// Release ends the use that one successful Acquire began.
func (s *Slot[T]) Release() {
	p := s.pool.Load()
	p.mu.Lock()
	if s.users == 0 {
		p.mu.Unlock()
		panic("pool: Release without Acquire")
	}
	s.users--
	if s.users == 0 && s.isOpen {
		p.idle.Push(&s.link, s)
	}
	p.unlockAndClose(s.takeUnused())
}

// Drop closes the thing as soon as the slot has no user. Every later Acquire
// gets a newly opened one, even while the old one is still in use.
func (s *Slot[T]) Drop() {
	p := s.pool.Load()
	if p == nil {
		return
	}
	p.mu.Lock()
	s.stale = true
	if s.isOpen {
		s.dropped = append(s.dropped, s.take())
	}
	p.unlockAndClose(s.takeUnused())
}

// take empties the slot.
func (s *Slot[T]) take() io.Closer {
	var none T
	thing := s.thing
	s.thing, s.isOpen = none, false
	s.link.Remove()
	return thing
}

// takeUnused gives up the dropped things once the slot has no user at all,
// since Release does not say which thing its caller had.
func (s *Slot[T]) takeUnused() []io.Closer {
	if s.users > 0 {
		return nil
	}
	unused := s.dropped
	s.dropped = nil
	return unused
}
