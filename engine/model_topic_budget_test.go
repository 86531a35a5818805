package engine_test

import (
	"errors"
	"strings"
	"syscall"

	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

const (
	budgetBytes = 1 << 20
	// Room is made once a write would pass this line.
	budgetLine = budgetBytes - budgetBytes/10
	blockSize  = 4096
)

func isOverBudget(err error) bool { return errors.Is(err, syscall.ENOSPC) }

// room is what the model knew before an action that may make room under the budget.
type room struct {
	isShort bool
	// overwritten has the partitions that a compaction would shrink by much.
	overwritten []*modelLog
}

// addFiller makes a second topic, whose records may be cut, and uses up most of the budget with it.
func (m *topicModel) addFiller() {
	topic, err := m.store.CreateTopic("filler")
	m.must(err)
	m.filler, err = newLog(topic, 0)
	m.must(err)
	for m.diskUse(anyFile) < budgetLine*3/4 {
		m.appendTo(m.filler, m.largeRecords("filler"))
	}
}

func (m *topicModel) largeRecords(key string) []record.Record {
	records := make([]record.Record, 4)
	for i := range records {
		records[i] = record.Record{Key: []byte(key), Value: m.newValue(4000), Timestamp: m.now()}
	}
	return records
}

func (m *topicModel) fill() {
	for range 1 + m.random.IntN(6) {
		m.appendTo(m.filler, m.largeRecords("filler"))
	}
}

func (m *topicModel) overwrite() {
	l := m.drawLog()
	for range 1 + m.random.IntN(8) {
		m.appendTo(l, m.largeRecords(oneOf(m, commonKeys...)))
	}
}

func anyFile(string) bool { return true }

// diskUse adds up the blocks of the directories, and of the files that count.
func (m *topicModel) diskUse(counts func(name string) bool) int64 { return m.useUnder(m.dir, counts) }

func (m *topicModel) useUnder(dir string, counts func(name string) bool) int64 {
	entries, err := m.disk.ReadDir(dir)
	m.must(err)
	used := int64(blockSize)
	for _, e := range entries {
		info, err := e.Info()
		m.must(err)
		if e.IsDir() {
			used += m.useUnder(dir+"/"+e.Name(), counts)
		} else if counts(e.Name()) {
			used += (info.Size() + blockSize - 1) / blockSize * blockSize
		}
	}
	return used
}

// useThatCostsRecords leaves out what reads have written, of which half the headroom is the most.
func (m *topicModel) useThatCostsRecords() int64 {
	wasMeasuredOnRead := func(name string) bool { return strings.Contains(name, "jsonl") }
	isKeyIndex := func(name string) bool { return strings.HasPrefix(name, datadir.KeysPrefix) }
	directories := m.diskUse(func(string) bool { return false })
	measured := m.diskUse(wasMeasuredOnRead) - directories
	keys := m.diskUse(isKeyIndex) - directories
	return m.diskUse(anyFile) - keys - min(measured, (budgetBytes-budgetLine)/2)
}

// sizeOf returns a little more than the records take, with their batches and indexes.
func sizeOf(records []record.Record) int64 {
	const framing = 100
	size := 0
	for _, r := range records {
		size += framing + len(r.Key) + len(r.Value)
	}
	return int64(size + size/50)
}

// underBudget runs a write of up to size bytes. checkWhatMadeRoom must follow, once the model has its records.
func (m *topicModel) underBudget(size int64, write func() error) (err error) {
	if m.maxBytes == 0 {
		return write()
	}
	m.noteRoom(size)
	m.settled(func() { err = write() })
	used := m.diskUse(anyFile)
	if isOverBudget(err) {
		m.require(m.room.isShort, "a write is refused with %d bytes in use: %v", used, err)
	} else if err == nil {
		m.require(used <= budgetBytes, "a write leaves %d bytes in use", used)
	}
	return err
}

// mountBytes is the most that a mount adds, in indexes that had not been saved.
const mountBytes = 32 * blockSize

// noteRoom comes before a write or a mount, which adds up to size bytes.
func (m *topicModel) noteRoom(size int64) {
	if m.maxBytes == 0 {
		return
	}
	m.room = room{isShort: m.useThatCostsRecords()+size > budgetLine}
	if m.room.isShort {
		m.joinNewPartitions()
	}
	for _, l := range m.logs {
		if m.isMostlyOverwritten(l) {
			m.room.overwritten = append(m.room.overwritten, l)
		}
	}
}

// isMostlyOverwritten goes by the records that no compaction has seen.
func (m *topicModel) isMostlyOverwritten(l *modelLog) bool {
	const worthCompacting = 64 << 10
	last := lastOfEachKey(l.entries)
	var displaced int64
	for _, e := range l.entries {
		if e.producer >= 0 { // a transaction may have kept an earlier try from them
			return false
		}
		if e.keptSince == nil && e.Key != nil && last[string(e.Key)].Offset > e.Offset {
			displaced += int64(len(e.Value))
		}
	}
	return m.compacts() && displaced >= worthCompacting && 2*displaced >= l.partition.Meters().DiskBytes
}

// checkWhatMadeRoom takes out of the model what has gone to make room. If there was room, check finds any loss.
func (m *topicModel) checkWhatMadeRoom() {
	before := m.room
	m.room = room{}
	if !before.isShort {
		return
	}
	m.startDelays()
	m.endDelays()
	wasCut := false
	for _, l := range m.allLogs() {
		start := l.partition.Start()
		allowsCuts := l == m.filler || m.expires() && !m.compacts()
		m.require(start == l.start || allowsCuts, "%s was cut from %d to %d", l.partition.Name(), l.start, start)
		wasCut = wasCut || start > l.start
		l.moveStart(start)
	}
	if m.compacts() {
		for _, l := range m.logs {
			m.checkCompaction(l)
		}
	}
	for _, l := range before.overwritten {
		m.require(!wasCut || !m.isMostlyOverwritten(l), "records were cut, though compacting partition %d would make room", l.number)
	}
}

func (m *topicModel) checkDiskUse() {
	counted, _ := m.store.DiskUse()
	if m.maxBytes > 0 {
		m.require(counted == m.diskUse(anyFile), "the store counts %d bytes, and has %d", counted, m.diskUse(anyFile))
	}
}
