package merge

import (
	"context"
	"errors"
	"time"

	"topicfs/engine/segmentset"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/handover"
)

// An open merge is saved as a header, each source, and a list of its stretches, so that growth
// saves only what it adds. The functions that save are called with mu held.

type savedMerge struct {
	Format   string    `cbor:"format"`
	Since    int64     `cbor:"since"`
	Until    int64     `cbor:"until"`
	Grows    bool      `cbor:"grows,omitempty"`
	Modified time.Time `cbor:"modified"`
	Size     int64     `cbor:"size,omitempty"`
	Sources  int       `cbor:"sources,omitempty"`
}

type savedSource struct {
	Topic  string `cbor:"topic,omitempty"`
	Number int    `cbor:"number,omitempty"`
	End    point  `cbor:"end"`
	// View is nil if the partition has been removed.
	View *view.Saved `cbor:"view,omitempty"`
}

type savedStretch struct {
	Start int64       `cbor:"start,omitempty"`
	Spans []savedSpan `cbor:"spans,omitempty"`
}

type savedSpan struct {
	Source int   `cbor:"source,omitempty"`
	From   point `cbor:"from"`
	To     point `cbor:"to"`
}

func (s stretch) saved() savedStretch {
	saved := savedStretch{Start: s.start}
	for _, span := range s.spans {
		saved.Spans = append(saved.Spans, savedSpan{span.index, span.from, span.to})
	}
	return saved
}

func (s savedStretch) restored(sources []*source) stretch {
	restored := stretch{start: s.Start}
	for _, saved := range s.Spans {
		restored.spans = append(restored.spans, span{sources[saved.Source], saved.From, saved.To})
	}
	return restored
}

func (m *Merge) key(kind handover.Kind, id int) handover.Key {
	return handover.Key{Kind: kind, Name: m.name, ID: uint64(id)}
}

func (m *Merge) savedHeader() handover.Change {
	return handover.Put(m.key(handover.Composite, 0), savedMerge{m.format.Name, m.period.Since, m.period.Until, m.grows, m.modified, m.size, len(m.sources)})
}

func (m *Merge) savedSource(s *source) handover.Change {
	saved := savedSource{Topic: s.id.topic, Number: s.id.number, End: s.end}
	if s.view != nil {
		saved.View = new(s.view.Saved())
	}
	return handover.Put(m.key(handover.Part, s.index), saved)
}

func (m *Merge) savedAllStretches() handover.Change {
	list := handover.Encode(m.first.saved())
	for _, s := range m.later {
		list = append(list, handover.Encode(s.saved())...)
	}
	return handover.PutBytes(m.key(handover.Stretches, 0), list)
}

// restoreSource leaves the source of a removed partition without a view. Any other failure is an error,
// since the partition would otherwise join again, and its records would be repeated.
func (m *Merge) restoreSource(index int) (*source, error) {
	saved, _ := handover.Load[savedSource](m.store.Stash, m.key(handover.Part, index))
	s := &source{index: index, id: partitionID{saved.Topic, saved.Number}, end: saved.End}
	topic, found := m.scope.MergedTopic(saved.Topic)
	if saved.View == nil || !found {
		return s, nil
	}
	p, err := topic.Partition(context.Background(), saved.Number)
	if err == nil {
		s.view, err = view.Restore(p, *saved.View)
	}
	if err == nil {
		s.partition = p
	} else if !errors.Is(err, segmentset.ErrRemoved) && topic.HasPartition(saved.Number) {
		return nil, err
	}
	return s, nil
}

// Restore returns the merge that an earlier process had open under a name, or nil if it had none.
func Restore(scope Scope, name string, mayJoin MayJoin) (m *Merge, err error) {
	m = newMerge(scope, name, mayJoin)
	header, found := handover.Load[savedMerge](m.store.Stash, m.key(handover.Composite, 0))
	if !found {
		return nil, nil
	}
	if m.format, err = view.FindFormat(header.Format); err != nil {
		return nil, err
	}
	m.period = record.Period{Since: header.Since, Until: header.Until}
	m.grows, m.modified, m.size = header.Grows, header.Modified, header.Size
	for index := range header.Sources {
		s, err := m.restoreSource(index)
		if err != nil {
			return nil, err
		}
		m.addSource(s)
	}
	stretches, err := handover.LoadList[savedStretch](m.store.Stash, m.key(handover.Stretches, 0))
	if err != nil {
		return nil, err
	}
	m.first = stretches[0].restored(m.sources)
	for _, s := range stretches[1:] {
		m.later = append(m.later, s.restored(m.sources))
	}
	_, m.arrival, _ = scope.Arrivals().since(-1)
	m.missed = endsOfAll(scope)
	// The merge counts as open until the files have opened it, or it is known that there are none.
	if err := m.open(); err != nil {
		return nil, err
	}
	if !m.store.Stash.WhenResumed(m.close) {
		m.close()
	}
	return m, nil
}
