package engine_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"topicfs/cleaner"
	"topicfs/engine"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/handover/handovertest"
	"topicfs/internal/sys/vfs"
	"topicfs/internal/sys/vfs/crashfs"
	"topicfs/internal/testenv"
)

// TestModelOfATopic does random things to a topic and to plain slices, and compares every way of
// reading them. It must not be parallel, since it counts goroutines. To search further:
//
//	go test ./engine -run ModelOfATopic -rapid.seed=7 -rapid.checks=5000
func TestModelOfATopic(t *testing.T) {
	setUpModel(t)
	rapid.Check(t, func(t *rapid.T) {
		m := newTopicModel(t)
		actions := map[string]func(){
			"append":             m.appendRecords,
			"append to each":     m.appendToEach,
			"append next door":   m.appendNextDoor,
			"append at":          m.appendAt,
			"produce":            m.produce,
			"produce again":      m.produceAgain,
			"copy":               m.copyBatches,
			"end transactions":   m.endTransactions,
			"transact":           m.transact,
			"add a partition":    m.addPartition,
			"configure":          m.configure,
			"pass time":          m.passTime,
			"step the clock":     m.stepClock,
			"delete":             m.deleteBefore,
			"clean":              m.cleanOne,
			"clean all and wait": m.cleanAllAndWait,
			"log and pack":       m.logAndPack,
			"open":               m.openFiles,
			"kill":               m.kill,
			"restart":            m.restart,
			"":                   m.check,
		}
		if m.maxBytes > 0 {
			actions["fill"] = m.fill
			actions["overwrite"] = m.overwrite
		}
		// The rarer faults need a longer story than one round tells.
		for range 2 {
			t.Repeat(m.seeded(actions))
		}
		m.checkEverything()
	})
}

// setUpModel makes a model repeatable, and short under the race detector.
func setUpModel(t *testing.T) {
	setUnlessGiven(t, "rapid.seed", "1")
	if testenv.Race {
		setUnlessGiven(t, "rapid.checks", "20")
	}
	// A model makes much garbage and keeps little, so collecting less often saves a third of its time.
	usual := debug.SetGCPercent(400)
	t.Cleanup(func() { debug.SetGCPercent(usual) })
}

func setUnlessGiven(t *testing.T, name, value string) {
	f := flag.Lookup(name)
	if f.Value.String() != f.DefValue {
		return
	}
	if err := f.Value.Set(value); err != nil {
		t.Fatal(err)
	}
}

const (
	retentionTime = time.Minute
	tombstoneTime = time.Second
	maxPartitions = 4
)

// topicSettings has the values that each setting is tried with. "" is the default.
var topicSettings = map[string][]string{
	"cleanup.policy":       {"compact", "delete", "compact,delete"},
	"retention.ms":         {"-1", inMillis(retentionTime)},
	"segment.bytes":        {"1024", "5000", ""},
	"index.interval.bytes": {"0", "10", "100", ""},
	"compression.type":     {"", "uncompressed", "snappy", "lz4", "zstd"},
	"flush.ms":             {"", "0", "1h"},
}

func inMillis(d time.Duration) string { return fmt.Sprint(d.Milliseconds()) }

// topicModel is a store on a disk in memory, and what it should hold.
type topicModel struct {
	t      *rapid.T
	random *rand.Rand

	dir         string
	disk        *crashfs.Disk
	clock       *clock.Fake
	level       isolation
	maxBytes    int64
	deleteDelay time.Duration

	memory  *handovertest.Memory
	store   *engine.Store
	cleaner *cleaner.Cleaner
	topic   *engine.Topic

	settings   map[string]string
	logs       []*modelLog
	filler     *modelLog   // another topic's only partition, if there is a budget
	neighbours []*modelLog // the only partitions of further topics, for merges of several
	files      []*openFile
	room       room

	// inTransaction has the partitions that the latest transaction of the store's own coordinator has joined.
	inTransaction map[*modelLog]bool

	serial             int           // makes each value differ
	elapsed            time.Duration // whatever the wall clock says
	hasStepped         bool
	hasBulk            bool
	hasReadUncommitted bool
	reports            chan error
}

func newTopicModel(t *rapid.T) *topicModel {
	m := &topicModel{
		t:           t,
		dir:         "/data",
		clock:       clock.NewFake(time.UnixMilli(1_700_000_000_000)),
		deleteDelay: rapid.SampledFrom([]time.Duration{time.Hour, 20 * time.Second}).Draw(t, "file.delete.delay.ms"),
		maxBytes:    rapid.SampledFrom([]int64{0, 0, 0, budgetBytes}).Draw(t, "budget"),
		reports:     make(chan error, 1),
	}
	m.disk = crashfs.New(m.clock.Now)
	m.reseed()
	m.drawIsolation()
	m.open(nil)
	t.Cleanup(m.close)

	var err error
	m.topic, err = m.store.CreateTopic("events")
	m.must(err)
	m.settings = map[string]string{"file.delete.delay.ms": inMillis(m.deleteDelay), "delete.retention.ms": inMillis(tombstoneTime)}
	for _, key := range m.changeableSettings() {
		m.settings[key] = rapid.SampledFrom(topicSettings[key]).Draw(t, key)
	}
	m.must(m.topic.Configure(m.settings))
	for range rapid.IntRange(1, 3).Draw(t, "partitions") {
		m.addPartition()
	}
	if m.maxBytes > 0 {
		m.addFiller()
	}
	return m
}

// seeded gives each action a generator of its own. That stands in for thousands of draws, which would
// be slow to make and to shrink.
func (m *topicModel) seeded(actions map[string]func()) map[string]func(*rapid.T) {
	all := map[string]func(*rapid.T){}
	for name, action := range actions {
		all[name] = func(*rapid.T) {
			m.reseed()
			action()
		}
	}
	return all
}

func (m *topicModel) reseed() {
	m.random = rand.New(rand.NewPCG(rapid.Uint64().Draw(m.t, "seed"), 0))
}

func (m *topicModel) oneIn(n int) bool { return m.random.IntN(n) == 0 }

func (m *topicModel) between(least, most int64) int64 { return least + m.random.Int64N(most-least+1) }

func oneOf[T any](m *topicModel, choices ...T) T { return choices[m.random.IntN(len(choices))] }

func (m *topicModel) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatalf("unexpected error: %v", err)
	}
}

func (m *topicModel) require(holds bool, format string, args ...any) {
	m.t.Helper()
	if !holds {
		m.t.Fatalf(format, args...)
	}
}

func (m *topicModel) wantError(err, want error) {
	m.t.Helper()
	m.require(errors.Is(err, want), "got the error %v, want %v", err, want)
}

func (m *topicModel) drawLog() *modelLog {
	return m.logs[rapid.IntRange(0, len(m.logs)-1).Draw(m.t, "partition")]
}

// drawIsolation keeps a budget to committed records, since a cut could otherwise take the start of an open transaction.
func (m *topicModel) drawIsolation() {
	m.level = isolation(m.maxBytes == 0 && m.oneIn(3))
	m.hasReadUncommitted = m.hasReadUncommitted || m.level == readUncommitted
	m.t.Logf("read uncommitted: %t", m.level)
}

func (m *topicModel) allLogs() []*modelLog {
	if m.filler == nil {
		return m.logs
	}
	return append(slices.Clone(m.logs), m.filler)
}

// open starts a process, which finds in its stash what the last one left.
func (m *topicModel) open(left handovertest.Contents) {
	var err error
	m.memory = handovertest.Open(left)
	m.store, err = engine.Open(m.dir, engine.Options{
		FS:              m.disk,
		Clock:           m.clock,
		Handover:        m.memory,
		ReadUncommitted: bool(m.level),
		MaxBytes:        m.maxBytes,
		Report:          m.report,
	})
	m.must(err)
	if m.topic != nil {
		m.topic = m.findPartitions("events", m.logs...)
	}
	if m.filler != nil {
		m.findPartitions("filler", m.filler)
	}
	for _, l := range m.neighbours {
		m.findPartitions(l.topic, l)
	}
	// The cleaner's clock stands still, so it works only when it is asked to.
	m.cleaner = cleaner.Start(m.store, cleaner.Options{
		Clock:       clock.NewFake(m.clock.Now()),
		KeyMapBytes: oneOf(m, 1<<20, 1<<20, 4<<10),
		Report:      m.report,
	})
}

func (m *topicModel) findPartitions(name string, logs ...*modelLog) *engine.Topic {
	topic, err := m.store.Topic(name)
	m.must(err)
	for _, l := range logs {
		l.partition, err = topic.Partition(m.t.Context(), l.number)
		m.must(err)
	}
	return topic
}

// report keeps the first unexpected one, for check to find.
func (m *topicModel) report(path string, err error) {
	// Positions depend on the isolation, so they may have to be measured again after a change of it.
	isMeasuredAgain := m.hasReadUncommitted && strings.Contains(err.Error(), datadir.PositionSuffix)
	if isOverBudget(err) || isMeasuredAgain {
		return
	}
	select {
	case m.reports <- fmt.Errorf("%s: %w", path, err):
	default:
	}
}

// close ends a process. It may be called again.
func (m *topicModel) close() {
	if m.store == nil {
		return
	}
	store := m.store
	m.store = nil
	m.cleaner.Close()
	for _, f := range m.files {
		f.close()
	}
	m.must(store.Close())
}

// settled runs do, and waits for the goroutines that it has left running.
func (m *topicModel) settled(do func()) {
	before := runtime.NumGoroutine()
	do()
	for began := time.Now(); runtime.NumGoroutine() > before; runtime.Gosched() {
		m.require(time.Since(began) < time.Minute, "work in the background does not end")
	}
}

// kill keeps the open files, as the daemon does when its worker dies.
func (m *topicModel) kill() { m.killWith(func() {}) }

// killWith is kill, and then has the model take in what the recovery has done.
func (m *topicModel) killWith(noteRecovery func()) {
	m.noteRoom(mountBytes)
	for _, f := range m.files {
		f.save()
	}
	disk := m.disk.Clone()
	left := m.memory.Contents()
	m.close()
	m.disk = disk
	m.settled(func() {
		m.open(left)
		for _, f := range m.files {
			f.restore()
		}
		m.memory.Resumed()
	})
	noteRecovery()
	m.checkWhatMadeRoom()
}

// restart ends the mount. The next may show other records, and may be of a snapshot.
func (m *topicModel) restart() {
	m.checkKeys()
	old := m.dir
	if rapid.Bool().Draw(m.t, "from a snapshot") {
		m.dir += "+"
		m.must(m.store.Snapshot(m.t.Context(), m.dir))
	}
	m.close()
	m.files = nil
	if m.dir != old {
		m.must(vfs.RemoveAll(m.disk, old))
		m.advance(oneOf(m, 0, 2*retentionTime))
		m.arriveAnew()
	}
	m.drawIsolation()
	m.noteRoom(mountBytes)
	m.settled(func() { m.open(nil) })
	m.checkWhatMadeRoom()
	m.checkKeys()
}

// arriveAnew notes that the first mount of a snapshot is an arrival.
func (m *topicModel) arriveAnew() {
	for _, l := range m.logs {
		l.lastWrite = m.elapsed
		for i := range l.entries {
			e := &l.entries[i]
			e.arrived = m.elapsed
			if e.keptSince != nil {
				e.keptSince = new(m.elapsed)
			}
		}
	}
}

func (m *topicModel) addPartition() {
	if len(m.logs) == maxPartitions {
		m.t.Skip("there are enough partitions")
	}
	var added *modelLog
	err := m.underBudget(4*blockSize, func() (err error) {
		added, err = newLog(m.topic, len(m.logs))
		return err
	})
	if !isOverBudget(err) {
		m.must(err)
		m.logs = append(m.logs, added)
	}
	m.checkWhatMadeRoom()
}

func newLog(topic *engine.Topic, number int) (*modelLog, error) {
	p, err := topic.CreatePartition(number)
	return &modelLog{partition: p, topic: topic.Name(), number: number, producers: map[int64]*producer{}}, err
}

// changeableSettings leaves sizes alone under a budget, so that the model can tell what a write takes.
func (m *topicModel) changeableSettings() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(topicSettings)), func(key string) bool {
		return m.maxBytes > 0 && (key == "segment.bytes" || key == "compression.type")
	})
}

func (m *topicModel) configure() {
	key := rapid.SampledFrom(m.changeableSettings()).Draw(m.t, "key")
	m.settings[key] = rapid.SampledFrom(topicSettings[key]).Draw(m.t, "value")
	m.must(m.topic.Configure(m.settings))
}

func (m *topicModel) compacts() bool { return m.settings["cleanup.policy"] != "delete" }

func (m *topicModel) expires() bool {
	return m.settings["cleanup.policy"] != "compact" && m.settings["retention.ms"] != "-1"
}

func (m *topicModel) now() int64 { return m.clock.Now().UnixMilli() }

func (m *topicModel) advance(d time.Duration) {
	m.elapsed += d
	m.clock.Advance(d)
}

func (m *topicModel) passTime() {
	m.advance(rapid.SampledFrom([]time.Duration{2 * retentionTime, retentionTime / 2, time.Second}).Draw(m.t, "wait"))
}

// stepClock is often skipped, since the model cannot tell afterwards what is overdue.
func (m *topicModel) stepClock() {
	const month = 30 * 24 * time.Hour
	if !m.oneIn(3) {
		m.t.Skip("the clock is left alone")
	}
	m.clock.Step(rapid.SampledFrom([]time.Duration{month, 2 * retentionTime, -month}).Draw(m.t, "step"))
	m.hasStepped = true
	m.endDelays()
	if m.oneIn(2) {
		m.cleanAllAndWait()
	}
}
