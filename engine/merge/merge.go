package merge

import (
	"context"
	"crypto/rand"
	"io"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/engine/partition"
	"topicfs/engine/segmentset"
	"topicfs/engine/view"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
	"topicfs/internal/sys/wait"
)

// keptStretches bounds how many stretches a merge remembers after its first. It is more than one call of grow
// can add, so a reader that keeps up loses none.
const keptStretches = 2 * keptArrivals

// Share is what one partition gives to a merge: its offsets in [From, To).
type Share struct {
	Partition *partition.Partition
	From, To  int64
}

// Merge is a scope's records as one file. If its shares have no end, it grows while it is open, and takes in
// new partitions too.
type Merge struct {
	// These never change.
	name    string
	scope   Scope
	store   *segmentset.Resources
	format  *format.Format
	period  record.Period
	grows   bool
	mayJoin MayJoin

	// growing is held to add stretches. It guards the three fields below it.
	growing wait.Semaphore
	// missed has the partitions' ends at a restore. The order in which records arrived before those is lost.
	missed  []growth
	arrival int64                   // The number of the next arrival to take in, or -1 if that is unknown.
	latest  map[partitionID]*source // The newest source for each partition.

	unwanted atomic.Int64 // No read will go back before this position.

	mu sync.Mutex
	// count is the number of readers. While there are any, the segments are held and the merge is saved.
	count int

	// These are changed under both growing and mu.
	sources  []*source
	first    stretch
	later    []stretch // The oldest of them may have been dropped.
	size     int64
	modified time.Time
}

// source is a partition in a merge. Only end changes, under Merge.growing.
type source struct {
	index     int
	id        partitionID
	partition *partition.Partition
	view      *view.View // It is nil if the partition was removed before a restore.
	end       point      // How far the merge has taken in the view.
}

func holdsOf(sources []*source) (holds segmentset.Holds) {
	for _, s := range sources {
		if s.view != nil {
			holds = append(holds, s.view.Hold())
		}
	}
	return holds
}

// point is a place between two records of a source's view. It is saved as it is.
type point struct {
	Offset   int64 `cbor:"offset,omitempty"`
	Position int64 `cbor:"position,omitempty"`
}

// stretch is a run of a merge's bytes, from start on. The records of its spans, which are in order of
// topic and partition, are merged by time.
type stretch struct {
	start int64
	spans []span
}

// span is the records of a source between two points.
type span struct {
	*source
	from, to point
}

func (s stretch) end() int64 {
	for _, span := range s.spans {
		s.start += span.to.Position - span.from.Position
	}
	return s.start
}

// New merges the records of a period, from shares that are in order of topic and then of partition. Pass
// nil for mayJoin if, and only if, the shares have ends.
func New(ctx context.Context, scope Scope, formatName string, shares []Share, period record.Period, mayJoin MayJoin) (*Merge, error) {
	f, err := view.FindFormat(formatName)
	if err != nil {
		return nil, err
	}
	m := newMerge(scope, rand.Text(), mayJoin)
	m.format, m.grows = f, mayJoin != nil
	_, next, _ := scope.Arrivals().since(-1)
	if partitionCount(scope) == len(shares) { // A partition that has just been made may have earlier arrivals.
		m.arrival = next
	}
	m.period, m.modified = period, scope.Modified()
	for _, r := range shares {
		s, err := m.newSource(ctx, r)
		if err != nil {
			return nil, err
		}
		m.addSource(s)
		from := s.end
		s.end.Position, s.end.Offset = s.view.KnownSize()
		if s.end != from {
			m.first.spans = append(m.first.spans, span{s, from, s.end})
		}
		m.noteModified(s)
	}
	m.size = m.first.end()
	return m, nil
}

func newMerge(scope Scope, name string, mayJoin MayJoin) *Merge {
	return &Merge{
		name: name, scope: scope, store: scope.SetResources(), mayJoin: mayJoin,
		growing: wait.NewMutex(), arrival: -1, latest: map[partitionID]*source{},
	}
}

func (m *Merge) newSource(ctx context.Context, r Share) (*source, error) {
	v, err := view.New(ctx, r.Partition, m.format.Name, record.Range{From: r.From, To: r.To, Period: m.period})
	return &source{len(m.sources), idOf(r.Partition), r.Partition, v, point{r.From, 0}}, err
}

func (m *Merge) addSource(s *source) {
	m.sources = append(m.sources, s)
	m.latest[s.id] = s
}

func (m *Merge) noteModified(s *source) {
	if at := s.view.Modified(); at.After(m.modified) {
		m.modified = at
	}
}

// Shows reports whether a new merge of the shares would be the same as this one.
func (m *Merge) Shows(ctx context.Context, shares []Share, period record.Period) bool {
	m.mu.Lock()
	sources, hasGrown := m.sources, m.size != m.first.end()
	isCaughtUp := slices.EqualFunc(sources, shares, func(s *source, r Share) bool {
		return s.partition == r.Partition && s.end.Offset >= min(r.To, r.Partition.End())
	})
	m.mu.Unlock()
	if hasGrown || !isCaughtUp || len(sources) == 0 && period != m.period {
		return false
	}
	return slices.EqualFunc(sources, shares, func(s *source, r Share) bool {
		return s.view.Shows(ctx, record.Range{From: r.From, To: r.To, Period: period})
	})
}

// Passed tells the merge that no read will go back before a position, so it may forget the stretches there.
func (m *Merge) Passed(position int64) { m.unwanted.Store(position) }

// Name implements view.Composite.
func (m *Merge) Name() string { return m.name }

// Changed returns a channel that is closed when the merge may have grown, or may have an error to give.
func (m *Merge) Changed() <-chan struct{} { return m.scope.Changed() }

// Grows reports whether the merge takes in records that are appended later.
func (m *Merge) Grows() bool { return m.grows }

// Modified implements view.Composite.
func (m *Merge) Modified() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.modified
}

func (m *Merge) knownSize() (size int64, isOpen bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.size, m.count > 0
}

// Size implements view.Composite.
func (m *Merge) Size(ctx context.Context) (int64, error) {
	size, isOpen := m.knownSize()
	if !m.grows || !isOpen {
		return size, nil
	}
	// Opening it once more keeps the holds open, even if the last reader goes meanwhile.
	err := m.open()
	if err == nil {
		defer m.close()
		if err = m.growing.Acquire(ctx); err == nil {
			err = m.grow(ctx)
			m.growing.Unlock()
		}
	}
	size, _ = m.knownSize()
	return size, err
}

// grow adds the records that were appended since it last ran. The caller holds growing.
func (m *Merge) grow(ctx context.Context) error {
	if err := m.scope.CheckPresent(); err != nil {
		return err // Without the error, tail -f would wait for ever.
	}
	if err := m.takeIn(ctx, m.missed, false); err != nil {
		return err
	}
	m.missed = nil
	list, next, whole := m.scope.Arrivals().since(m.arrival)
	if !whole {
		list = endsOfAll(m.scope)
	}
	err := m.takeIn(ctx, list, whole)
	if err == nil {
		m.arrival = next
	}
	return err
}

// takeIn adds the records up to some ends. If the list is in order of arrival, each item becomes a stretch.
// Otherwise all become one stretch, and so are merged by time.
func (m *Merge) takeIn(ctx context.Context, list []growth, inOrder bool) error {
	var spans []span
	for i, a := range list {
		s, err := m.spanOf(ctx, a)
		if err != nil {
			return err
		}
		if s.from != s.to {
			spans = append(spans, s)
		}
		if inOrder || i == len(list)-1 {
			m.add(spans)
			spans = nil
		}
	}
	return nil
}

// spanOf returns the records that an arrival adds to the merge. The span is empty if there are none.
func (m *Merge) spanOf(ctx context.Context, a growth) (span, error) {
	topic, found := m.scope.MergedTopic(a.partition.topic)
	if !found {
		return span{}, nil
	}
	s, p := m.latest[a.partition], topic.LoadedPartition(a.partition.number)
	if p == nil {
		return span{}, nil
	}
	if s == nil || s.partition != p {
		var err error
		if s, err = m.join(ctx, topic, p, s); err != nil {
			return span{}, err
		}
	}
	a.end = min(a.end, p.End())
	if a.end <= s.end.Offset {
		return span{}, nil
	}
	_, err := s.view.Size(ctx)
	to := point{Offset: a.end}
	if err == nil {
		to.Position, err = s.view.PositionOf(ctx, a.end)
	}
	return span{s, s.end, to}, err
}

func (m *Merge) join(ctx context.Context, topic Topic, p *partition.Partition, old *source) (*source, error) {
	if old != nil && topic.Origin() != "" {
		return nil, fault.Of(segmentset.ErrChangedMeanwhile, "the replica of %s was fetched anew; open the file again", p.Name())
	}
	if err := m.mayJoin(topic.Name(), p.Number()); err != nil {
		return nil, err
	}
	s, err := m.newSource(ctx, Share{p, p.Start(), record.NoEnd})
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := s.view.Hold().Reopen(); err != nil {
		return nil, err
	}
	m.addSource(s)
	m.store.Stash.Apply(m.savedSource(s), m.savedHeader())
	return s, nil
}

// add appends a stretch. The caller holds growing.
func (m *Merge) add(spans []span) {
	if len(spans) == 0 {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	added := stretch{m.size, spans}
	m.size = added.end()
	var changes []handover.Change
	for _, s := range spans {
		s.end = s.to
		m.noteModified(s.source)
		changes = append(changes, m.savedSource(s.source))
	}
	m.later = append(m.later, added)
	// Dropping stretches means saving all the others again, so it waits until many can go.
	const fewestDropped = 256
	unwanted := sort.Search(len(m.later), func(i int) bool { return m.later[i].start > m.unwanted.Load() }) - 1
	if dropped := max(unwanted, len(m.later)-keptStretches); dropped < max(fewestDropped, len(m.later)/3) {
		changes = append(changes, handover.Append(m.key(handover.Stretches, 0), added.saved()))
	} else {
		m.later = slices.Clone(m.later[dropped:])
		changes = append(changes, m.savedAllStretches())
	}
	m.store.Stash.Apply(append(changes, m.savedHeader())...)
}

// stretchAt returns the stretch that has a byte, or io.EOF.
func (m *Merge) stretchAt(position int64) (stretch, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	after := sort.Search(len(m.later), func(i int) bool { return m.later[i].start > position })
	switch {
	case position >= m.size:
		return stretch{}, io.EOF
	case after > 0:
		return m.later[after-1], nil
	case position < m.first.end():
		return m.first, nil
	}
	return stretch{}, fault.Of(segmentset.ErrChangedMeanwhile, "the order in which those records arrived has been forgotten; open the file again")
}

// Open implements view.Composite.
func (m *Merge) Open() (view.CompositeReader, error) {
	if err := m.open(); err != nil {
		return nil, err
	}
	return newMergeReader(m), nil
}

func (m *Merge) open() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.count == 0 {
		if err := holdsOf(m.sources).Reopen(); err != nil {
			return err
		}
		changes := []handover.Change{m.savedHeader(), m.savedAllStretches()}
		for _, s := range m.sources {
			changes = append(changes, m.savedSource(s))
		}
		m.store.Stash.Apply(changes...)
	}
	m.count++
	return nil
}

func (m *Merge) close() {
	m.mu.Lock()
	m.count--
	sources, isLast := m.sources, m.count == 0
	if isLast {
		changes := []handover.Change{handover.Delete(m.key(handover.Composite, 0)), handover.Delete(m.key(handover.Stretches, 0))}
		for _, s := range sources {
			changes = append(changes, handover.Delete(m.key(handover.Part, s.index)))
		}
		m.store.Stash.Apply(changes...)
	}
	m.mu.Unlock()
	if isLast {
		holdsOf(sources).Close()
	}
}
