package engine

import (
	"context"
	"errors"

	"topicfs/internal/daemon/stash"
	"topicfs/internal/sys/handover"
)

// An open merge is in the stash as a header, its stretches, and each source. These are called with mu held.

func (m *Merge) carryHeader(c *stash.Codec, formatName *string, sources *int) {
	c.String(formatName)
	c.Bools(&m.grows)
	c.Time(&m.modified)
	stash.Numbers(c, &m.size, &m.period.Since, &m.period.Until)
	stash.Numbers(c, sources)
}

func (m *Merge) savedHeader() handover.Change {
	var c stash.Codec
	m.carryHeader(&c, &m.format.Name, new(len(m.sources)))
	return handover.PutBytes(m.key(handover.Composite, 0), c.Take())
}

func (s *source) carry(c *stash.Codec, view *SavedView) {
	stash.Numbers(c, &s.number)
	stash.Numbers(c, &s.end.offset, &s.end.position)
	c.Tagged(view)
}

func (m *Merge) savedSource(s *source) handover.Change {
	var c stash.Codec
	var view SavedView
	if s.view != nil {
		view = s.view.Saved()
	}
	s.carry(&c, &view)
	return handover.PutBytes(m.key(handover.Part, s.index), c.Take())
}

// carry needs sources only to read.
func (s *stretch) carry(c *stash.Codec, sources []*source) {
	count := len(s.spans)
	stash.Numbers(c, &s.start)
	if stash.Numbers(c, &count); c.Reading() {
		s.spans = make([]span, count)
	}
	for i := range s.spans {
		span, index := &s.spans[i], 0
		if !c.Reading() {
			index = span.index
		}
		if stash.Numbers(c, &index); c.Reading() {
			span.source = sources[index]
		}
		stash.Numbers(c, &span.from.offset, &span.from.position, &span.to.offset, &span.to.position)
	}
}

func savedStretches(stretches ...stretch) []byte {
	var c stash.Codec
	for _, s := range stretches {
		s.carry(&c, nil)
	}
	return c.Take()
}

func (m *Merge) savedAllStretches() handover.Change {
	return handover.PutBytes(m.key(handover.Stretches, 0), append(savedStretches(m.first), savedStretches(m.later...)...))
}

// restore leaves the source of a removed partition without one. After any other failure that would
// make the partition join again, and repeat its records.
func (s *source) restore(t *Topic, saved SavedView) error {
	if saved.Format == "" {
		return nil
	}
	p, err := t.Partition(context.Background(), s.number)
	var view *View
	if err == nil {
		view, err = p.RestoreView(saved)
	}
	if err == nil {
		s.partition, s.view = p, view
	} else if !errors.Is(err, ErrRemoved) && !errors.Is(err, ErrNoPartition) {
		return err
	}
	return nil
}

// RestoreMerge returns the merge that an earlier process had open under a name, or nil if it had none.
func (t *Topic) RestoreMerge(name string, mayJoin func(partition int) error) (m *Merge, err error) {
	kept := t.store.stash
	m = t.newMerge(name, nil, false, mayJoin)
	header := kept.Get(m.key(handover.Composite, 0))
	if header == nil {
		return nil, nil
	}
	var formatName string
	var count int
	m.carryHeader(stash.Reader(header), &formatName, &count)
	if m.format, err = findFormat(formatName); err != nil {
		return nil, err
	}
	for index := range count {
		s, saved := &source{index: index}, SavedView{}
		s.carry(stash.Reader(kept.Get(m.key(handover.Part, index))), &saved)
		if err := s.restore(t, saved); err != nil {
			return nil, err
		}
		m.sources, m.latest[s.number] = append(m.sources, s), s
	}
	c := stash.Reader(kept.Get(m.key(handover.Stretches, 0)))
	for m.first.carry(c, m.sources); c.More(); {
		var s stretch
		s.carry(c, m.sources)
		m.later = append(m.later, s)
	}
	_, m.arrival, _ = t.arrivals.since(-1)
	m.missed = t.ends()
	if err := m.open(); err != nil { // until the files have opened it, or it is known that there are none
		return nil, err
	}
	if !kept.WhenResumed(m.close) {
		m.close()
	}
	return m, nil
}
