package crash

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"topicfs/cleaner"
	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/engine/verify"
	"topicfs/engine/view"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/handover/handovertest"
	"topicfs/internal/sys/vfs"
	"topicfs/internal/sys/vfs/crashfs"
)

const (
	dataDir = "/home/data"
	present = "present"
	// The defaults' fact is their segment.ms. A topic's is its retention.ms, since
	// that is what lost settings change. Both start as a week.
	defaultsFact = "defaults"
	week         = "604800000"
)

type config = map[string]string

// world is a store on a disk that can crash, and its ledger. Its methods are a
// user's actions. They note errors and go on, as a user might.
type world struct {
	*ledger
	dir    string
	disk   *crashfs.Disk
	clock  *clock.Fake
	random *rand.Rand
	store  *engine.Store // nil unless open

	// memory is the stash of the open store, if it has one. left is what the last process left in its own.
	memory *handovertest.Memory
	left   handovertest.Contents

	// failing means that the disk gives errors, which verify would take for damage.
	failing bool
	errs    []error
	// broken has the promises that were seen to be broken.
	broken []error
	mu     sync.Mutex // guards broken
}

func newWorld(seed uint64) *world {
	time := clock.NewFake(time.UnixMilli(1_700_000_000_000))
	return &world{ledger: newLedger(), dir: dataDir, disk: crashfs.New(time.Now), clock: time, random: rand.New(rand.NewPCG(seed, 0))}
}

// killed returns the world that kill -9 would leave.
func (w *world) killed(seed uint64) *world {
	k := &world{ledger: w.clone(), dir: w.dir, disk: w.disk.Clone(), clock: w.clock.Clone(), random: rand.New(rand.NewPCG(seed, 0)), left: w.left}
	k.disk.SetClock(k.clock.Now)
	if w.memory != nil {
		k.left = w.memory.Contents()
	}
	return k
}

// cut returns a world that a power cut could leave.
func (w *world) cut(seed uint64, survival float64) *world {
	c := w.killed(seed)
	c.disk, c.clock = c.disk.PowerCut(c.random, survival), clock.NewFake(w.clock.Now())
	c.disk.SetClock(c.clock.Now)
	c.files, c.left = nil, nil
	c.forgetUnsynced()
	return c
}

func (w *world) ok(err error) bool {
	if err != nil {
		w.errs = append(w.errs, err)
	}
	return err == nil
}

func (w *world) breaks(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.broken = append(w.broken, fmt.Errorf(format, args...))
}

// verdict is nil if no promise was broken and no action failed.
func (w *world) verdict() error { return errors.Join(errors.Join(w.broken...), errors.Join(w.errs...)) }

func (w *world) open() { w.openWith(nil) }

func (w *world) openWith(defaults config) {
	options := engine.Options{Replica: w.replica, ForClients: w.serves, MaxBytes: w.maxBytes, FS: w.disk, Clock: w.clock, Defaults: defaults, Report: w.report}
	if w.memory != nil {
		options.Handover = w.memory
	}
	open := func() (err error) {
		w.store, err = engine.Open(w.dir, options)
		return err
	}
	if defaults == nil {
		w.ok(open())
	} else {
		w.ok(w.change(defaultsFact, defaults["segment.ms"], open))
	}
}

func (w *world) report(_ string, err error) {
	if text := err.Error(); strings.Contains(text, "are lost") || strings.Contains(text, "were synced") || strings.Contains(text, "is lowered") {
		w.breaks("the store reports: %w", err)
	}
}

func (w *world) close() {
	defer w.closeStash()
	if w.store == nil {
		return
	}
	if w.ok(w.store.Close()) {
		for _, log := range w.logs {
			log.synced = max(log.synced, log.appended)
		}
	}
	w.store = nil
}

func (w *world) withTopic(name string, do func(*engine.Topic) error) {
	if w.store == nil {
		w.ok(errors.New("the store is not open"))
	} else if t, err := w.store.Topic(name); w.ok(err) {
		w.ok(do(t))
	}
}

func split(partition string) (topic string, number int) {
	topic, digits, _ := strings.Cut(partition, "/")
	number, _ = strconv.Atoi(digits)
	return topic, number
}

func (w *world) with(path string, do func(*partition.Partition, *log) error) {
	topic, number := split(path)
	w.withTopic(topic, func(t *engine.Topic) error {
		p, err := t.Partition(context.Background(), number)
		if err != nil {
			return err
		}
		log := w.log(path)
		if log.unchecked {
			if err := w.adopt(path, p, log); err != nil {
				return err
			}
		}
		return do(p, log)
	})
}

func (w *world) createTopic(name string) {
	if w.store != nil {
		w.ok(w.change(name, week, func() error { _, err := w.store.CreateTopic(name); return err }))
	}
}

func (w *world) removeTopic(name string) {
	w.withTopic(name, func(*engine.Topic) error {
		return w.change(name, "", func() error { return w.store.RemoveTopic(name) })
	})
}

func (w *world) configure(topic string, changes config) {
	w.withTopic(topic, func(t *engine.Topic) error {
		return w.change(topic, cmp.Or(changes["retention.ms"], t.Config()["retention.ms"]), func() error { return t.Configure(changes) })
	})
}

func (w *world) createPartition(name string) {
	topic, number := split(name)
	w.withTopic(topic, func(t *engine.Topic) error {
		err := w.change(name, present, func() error {
			return w.change(modeFact(name+"/log"), "", func() error { _, err := t.CreatePartition(number); return err })
		})
		if err == nil {
			delete(w.logs, name)
		}
		return err
	})
}

func (w *world) removePartition(name string) { w.remove(name, (*engine.Topic).RemovePartition) }
func (w *world) dropPartition(name string)   { w.remove(name, (*engine.Topic).DropPartition) }

func (w *world) remove(name string, how func(*engine.Topic, int) error) {
	topic, number := split(name)
	w.withTopic(topic, func(t *engine.Topic) error {
		err := w.change(name, "", func() error { return how(t, number) })
		if err == nil {
			delete(w.logs, name)
		} else if !slices.Contains(t.Partitions(), number) { // it may come back, or give way to a new one
			log := w.log(name)
			log.appended, log.synced, log.deleted = 0, 0, 0
			for cursor := range log.cursors {
				log.allowCursor(cursor, noCursor)
			}
		}
		return err
	})
}

// newRecords makes a record for each key. "-key" is a tombstone, and "key@5" is dated 5 ms ago.
// Each value is unique, and all have one size, so that a stale batch can line up
// behind a new one.
func (w *world) newRecords(keys string, valueSize int) (records []record.Record) {
	for key := range strings.FieldsSeq(keys) {
		key, deletes := strings.CutPrefix(key, "-")
		key, age, isDated := strings.Cut(key, "@")
		r := record.Record{Key: []byte(key)}
		if w.serial++; !deletes {
			r.Value = fmt.Appendf(nil, "<%04d>%s", w.serial, strings.Repeat("x", valueSize))
		}
		if isDated {
			ms, _ := strconv.ParseInt(age, 10, 64)
			r.Timestamp = w.clock.Now().UnixMilli() - ms
		}
		records = append(records, r)
	}
	return records
}

const usualValueSize = 300

// write appends, in one call, a record for each key.
func (w *world) write(partition, keys string) {
	w.writeRecords(partition, w.newRecords(keys, usualValueSize))
}

func (w *world) writeRecords(path string, records []record.Record) {
	w.with(path, func(p *partition.Partition, log *log) error {
		if p.End() < p.LogEnd() && failure(p) == nil {
			w.abortTransaction()
		}
		return w.appending(p, log, records, func() (int, error) { return p.Append(records...) })
	})
}

// appending runs store, which puts some of the records at the end and says how many, and keeps the ledger.
func (w *world) appending(p *partition.Partition, log *log, records []record.Record, store func() (int, error)) error {
	end, tried, hadFailed := p.LogEnd(), log.tried, failure(p) != nil
	for _, r := range records {
		if !isPadding(r) {
			log.entries[log.tried] = entryOf(r)
		}
		log.tried++
	}
	n, err := store()
	if end += int64(n); p.LogEnd() != end {
		w.breaks("%s ends at %d after an append, not at %d", p.Name(), p.LogEnd(), end)
	}
	// What a failed write left behind, and could not take back, may yet be found.
	if hadFailed {
		log.endAt(tried)
	} else if failure(p) == nil {
		log.endAt(end)
	}
	if log.appended = end; err == nil && p.Settings().FlushMessages == 1 {
		log.synced = end
	}
	return err
}

// failure is why p refuses writes, or nil.
func failure(p *partition.Partition) error {
	stats, _ := p.Stats(context.Background()) // only the context can fail it
	return stats.Failure
}

func (w *world) sync(path string) {
	w.with(path, func(p *partition.Partition, log *log) error {
		err := p.Sync()
		if err == nil {
			log.synced = p.LogEnd()
		}
		return err
	})
}

func (w *world) roll(path string) {
	w.with(path, func(p *partition.Partition, _ *log) error { return p.Roll() })
}

// wait lets the background flushes run.
func (w *world) wait() { w.clock.Advance(2 * time.Second) }

func (w *world) deleteBefore(path string, offset int64) {
	w.with(path, func(p *partition.Partition, log *log) error {
		log.deleting = max(log.deleting, offset)
		err := p.DeleteBefore(offset)
		if err == nil {
			log.deleted = max(log.deleted, offset)
		}
		return err
	})
}

// clean runs the cleaner, whose retention is to delete what lies below offset.
func (w *world) clean(path string, offset int64) {
	w.with(path, func(p *partition.Partition, log *log) error {
		c := cleaner.Start(w.store, cleaner.Options{Clock: w.clock})
		defer c.Close()
		log.deleting, log.compacting = max(log.deleting, offset), log.compacting || p.Settings().Compact
		if err := c.Clean(context.Background(), p); err != nil {
			return err
		}
		if offset > 0 {
			log.deleted = p.Start()
		}
		if p.Start() < offset && !w.failing {
			w.breaks("retention has moved the start of %s to %d, not to %d", path, p.Start(), offset)
		}
		shown, err := readAll(p, p.Start())
		if err == nil {
			log.noteGone(p, shown)
		}
		return err
	})
}

// holding runs do while a reader has all of the partition open.
func (w *world) holding(path string, do func()) {
	w.with(path, func(p *partition.Partition, _ *log) error {
		r, err := view.NewRecordReader(p, record.Offsets(p.Start(), record.NoEnd))
		if err == nil {
			defer r.Close()
			do()
		}
		return err
	})
}

// garble damages the record at offset, which is alone in its batch.
func (w *world) garble(partition string, offset int64) {
	e := w.log(partition).entries[offset]
	w.log(partition).markGone(offset)
	w.garbled = []byte("garbled")
	w.eachFile(partition, ".log", func(path string, data []byte) {
		if at := bytes.Index(data, []byte(e.value)); at >= 0 {
			if f, err := w.disk.OpenFile(path, os.O_WRONLY); w.ok(err) {
				_, err = f.WriteAt(w.garbled, int64(at))
				w.ok(errors.Join(err, f.Sync(), f.Close()))
			}
		}
	})
}

func partitionDir(partition string) string {
	return dataDir + "/" + strings.Replace(partition, "/", "-", 1)
}

func (w *world) eachFile(partition, suffix string, visit func(path string, data []byte)) {
	entries, err := w.disk.ReadDir(partitionDir(partition))
	w.ok(err)
	for _, e := range entries {
		if path := partitionDir(partition) + "/" + e.Name(); strings.HasSuffix(path, suffix) {
			if data, err := vfs.ReadFile(w.disk, path); w.ok(err) {
				visit(path, data)
			}
		}
	}
}

func (w *world) repair() {
	v := verify.Verifier{FS: w.disk, Found: func(error, bool) {}}
	w.ok(v.Repair(context.Background(), dataDir))
}

func modeFact(path string) string { return "mode of " + strings.ReplaceAll(path, "/", " ") }

func (w *world) chmod(path string, mode uint32) {
	if w.store != nil {
		w.ok(w.change(modeFact(path), fmt.Sprint(mode), func() error { return w.store.SetAccess(path, datadir.Access{Mode: &mode}) }))
	}
}
