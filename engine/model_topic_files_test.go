package engine_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"
	"time"

	"topicfs/engine/merge"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
)

// openFile is a view, a stream, a merge or a table that stays open while the topic changes, and through kills.
type openFile struct {
	handle
	m      *topicModel
	name   string
	format string
	want   []byte

	// takes returns those of a partition's new records that the file grows by.
	takes func(l *modelLog, arrived []entry) []entry
	// unseen is what has arrived since the file was last asked for its size.
	unseen []entry
	// ownPartitions is how many partitions the topic had at the open.
	ownPartitions int

	position  int
	delayEnds *time.Duration // nil until the cleaner has run
}

func (m *topicModel) newFile(name string, entries []entry) *openFile {
	format := oneOf(m, lineFormats...)
	return &openFile{
		m:             m,
		name:          name + " as " + format,
		format:        format,
		want:          render(format, entries),
		takes:         func(*modelLog, []entry) []entry { return nil },
		ownPartitions: len(m.logs),
	}
}

func (m *topicModel) openFiles() {
	const kept = 8
	for _, open := range []func() *openFile{m.openView, m.openStream, m.openMerge, m.openTable} {
		if m.oneIn(4) {
			continue
		}
		f := open()
		m.t.Logf("opened %s", f.name)
		m.files = append(m.files, f)
	}
	for len(m.files) > kept {
		m.files[0].close()
		m.files = m.files[1:]
	}
}

func (m *topicModel) checkNewFile() {
	f := oneOf(m, m.openView, m.openStream, m.openMerge, m.openMerge)()
	defer f.close()
	f.check()
	f.checkWhole()
}

func (m *topicModel) newFileOfPartition(kind string) (*openFile, *modelLog, record.Range) {
	l := oneOf(m, m.logs...)
	wanted := record.Range{Period: m.randomPeriod()}
	wanted.From, wanted.To = m.randomOffsets(l)
	wanted.To = oneOf(m, wanted.To, wanted.To+20, record.NoEnd, record.NoEnd)
	f := m.newFile(fmt.Sprintf("%s of %+v in partition %d", kind, wanted, l.number), within(l.shown(m.level), wanted))
	f.takes = func(grown *modelLog, arrived []entry) []entry {
		if grown != l {
			return nil
		}
		return within(arrived, wanted)
	}
	return f, l, wanted
}

func (m *topicModel) openView() *openFile {
	f, l, wanted := m.newFileOfPartition("a view")
	v, err := view.New(m.t.Context(), l.partition, f.format, wanted)
	m.must(err)
	reader, err := v.Open()
	m.must(err)
	f.handle = &viewHandle{View: v, Reader: reader, log: l}
	return f
}

func (m *topicModel) openStream() *openFile {
	f, l, wanted := m.newFileOfPartition("a stream")
	stream, err := view.NewStream(l.partition, f.format, wanted)
	m.must(err)
	f.handle = &streamHandle{Stream: stream, log: l}
	return f
}

func (m *topicModel) openMerge() *openFile {
	scope := m.randomScope()
	logs := m.logsIn(scope)
	shares := m.randomShares(logs)
	period := m.randomPeriod()
	grows := !m.oneIn(3)
	var mayJoin merge.MayJoin
	if grows {
		mayJoin = anyMayJoin
		for i := range shares {
			shares[i].To = record.NoEnd
		}
	}
	f := m.newFile(fmt.Sprintf("a merge of %q at %s in %+v", scope, spellShares(shares), period), m.merged(logs, shares, period))
	f.takes = func(l *modelLog, arrived []entry) []entry {
		if !grows || !scope.has(l.topic) {
			return nil
		}
		return within(arrived, record.Range{To: record.NoEnd, Period: period})
	}
	merged, err := merge.New(m.t.Context(), m.realScope(scope), f.format, shares, period, mayJoin)
	m.must(err)
	reader, err := merged.Open()
	m.must(err)
	f.handle = &compositeHandle{merged, reader, scope}
	return f
}

func spellShares(shares []merge.Share) (text string) {
	for _, share := range shares {
		text += fmt.Sprintf("[%d, %d)", share.From, share.To)
	}
	return text
}

func anyMayJoin(string, int) error { return nil }

func (m *topicModel) openTable() *openFile {
	f := m.newFile("a table", tableOf(m.shown()))
	table, reader, err := m.topic.OpenTable(m.t.Context(), f.format, m.partitions())
	m.must(err)
	f.handle = &compositeHandle{Composite: table, CompositeReader: reader}
	return f
}

func (f *openFile) arrive(l *modelLog, arrived []entry) {
	f.unseen = append(f.unseen, f.takes(l, arrived)...)
}

func (f *openFile) seeAll() {
	f.want = append(f.want, render(f.format, f.unseen)...)
	f.unseen = nil
}

// restore also notes that the order of arrival died with the last process, so what was unseen goes by date.
func (f *openFile) restore() {
	err := f.reopen(f.m)
	f.m.require(err == nil, "%s cannot be restored: %v", f.name, err)
	var partitions [][]entry
	for _, l := range f.m.logsIn(everyTopic) {
		partitions = append(partitions, filter(f.unseen, l.isHomeOf))
	}
	f.unseen = mergeByDate(partitions)
}

// joinNewPartitions comes before a cleaning. A merge holds no record of a partition that it has not met.
func (m *topicModel) joinNewPartitions() {
	for _, f := range m.files {
		if slices.ContainsFunc(f.unseen, func(e entry) bool { return int(e.Partition) >= f.ownPartitions }) {
			f.checkSize(f.handle.(seekable))
		}
	}
}

// startDelays notes that records may have gone, which the open files keep for file.delete.delay.ms.
func (m *topicModel) startDelays() {
	for _, f := range m.files {
		if f.delayEnds == nil {
			f.delayEnds = new(m.elapsed + m.deleteDelay)
		}
	}
}

// endDelays allows for what ends them early: a lack of room, or a step of the clock.
func (m *topicModel) endDelays() {
	for _, f := range m.files {
		if f.delayEnds != nil {
			f.delayEnds = new(m.elapsed)
		}
	}
}

func (f *openFile) isPastDelay() bool { return f.delayEnds != nil && f.m.elapsed >= *f.delayEnds }

// isOvertaken reports whether an error is the one that a file may give after the delay.
func (f *openFile) isOvertaken(err error) bool {
	return f.isPastDelay() && errors.Is(err, syscall.ESTALE)
}

func (f *openFile) randomReadSize() int { return 1 + f.m.random.IntN(1<<f.m.random.IntN(15)) }

func (f *openFile) check() {
	file, isSeekable := f.handle.(seekable)
	if !isSeekable {
		f.checkStream(f.randomReadSize())
		return
	}
	f.checkSize(file)
	for range f.m.random.IntN(5) {
		if f.m.oneIn(2) {
			f.position = f.m.random.IntN(len(f.want) + 2)
		}
		f.checkRead(file, f.randomReadSize())
	}
}

func (f *openFile) checkWhole() {
	f.seeAll()
	file, isSeekable := f.handle.(seekable)
	if !isSeekable {
		f.checkStream(len(f.want) + 1)
		return
	}
	f.position = 0
	f.checkRead(file, len(f.want)+1)
	f.checkSize(file)
}

func (f *openFile) checkSize(file seekable) {
	f.seeAll()
	size, err := file.Size(f.m.t.Context())
	if f.isOvertaken(err) {
		return
	}
	f.m.require(err == nil && size == int64(len(f.want)), "%s has the size %d (%v), want %d", f.name, size, err, len(f.want))
}

// rest returns the next bytes that the file should have, up to size.
func (f *openFile) rest(size int) []byte {
	return f.want[min(f.position, len(f.want)):min(f.position+size, len(f.want))]
}

func (f *openFile) checkRead(file seekable, size int) {
	want := f.rest(size)
	got := make([]byte, size)
	n, err := file.ReadAt(f.m.t.Context(), got, int64(f.position))
	switch {
	case f.isOvertaken(err):
		want = want[:min(n, len(want))]
	case len(want) < size:
		f.m.require(errors.Is(err, io.EOF), "%s gives %v at its end", f.name, err)
	default:
		f.m.require(err == nil, "%s gives %v at byte %d", f.name, err, f.position)
	}
	f.wantNext(got[:n], want)
}

// checkStream reads none that is past its delay, which may skip what compaction has taken.
func (f *openFile) checkStream(size int) {
	if f.isPastDelay() {
		return
	}
	f.seeAll()
	got := make([]byte, size)
	n, err := f.handle.(*streamHandle).Read(f.m.t.Context(), got)
	f.m.require(err == nil || errors.Is(err, io.EOF), "%s gives %v at byte %d", f.name, err, f.position)
	f.wantNext(got[:n], f.rest(size))
}

func (f *openFile) wantNext(got, want []byte) {
	if bytes.Equal(got, want) {
		f.position += len(got)
		return
	}
	same := 0
	for same < min(len(got), len(want)) && got[same] == want[same] {
		same++
	}
	f.m.t.Fatalf("%s, read from byte %d, has at byte %d\n%.200q, want\n%.200q", f.name, f.position, f.position+same, got[same:], want[same:])
}
