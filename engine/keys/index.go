package keys

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"topicfs/engine/keys/keyrun"
	"topicfs/engine/partition"
	"topicfs/engine/view"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/wait"
)

const (
	// keysSortedAtOnce bounds the memory that building a key index takes.
	keysSortedAtOnce = 512 << 10
	// A partition keeps up to recentKeys in memory before it writes them as a run, and all of a store's
	// partitions together about allRecentKeys.
	recentKeys    = 8 << 10
	allRecentKeys = 128 << 10
	// Runs are merged until each is this many times as large as the next.
	runGrowth = 4
)

// index says where each key's last record is in one partition. A run on disk covers only synced records, so a
// crash cannot make it untrue.
type index struct {
	store *Indexes
	p     *partition.Partition

	// busy is held for each use, and guards the five fields below it. Closing files reads runs without it.
	busy   wait.Semaphore
	loaded bool
	runs   atomic.Pointer[[]*keyRun] // The oldest is first, and each begins where the one before ends.
	recent map[keyrun.Hash]keyrun.Entry
	until  int64   // The runs and recent cover the records before this offset.
	room   keyRoom // Where the use that is under way may put its runs.

	evicted atomic.Bool // The quota has removed the index's files.

	counting sync.Mutex // It guards the fields below.
	counted  int64      // How many keys this index has added to the store's recentKeys.
	released bool
}

// keyRoom says where the runs go if the disk has no room for them.
type keyRoom bool

const (
	inMemoryIfNeeded keyRoom = true
	// onDiskOnly is for the cleaner's uses, which must not take memory without bound in the background.
	onDiskOnly keyRoom = false
)

func (k *index) all() []*keyRun {
	if runs := k.runs.Load(); runs != nil {
		return *runs
	}
	return nil
}

func (k *index) closeFiles() {
	for _, r := range k.all() {
		r.file.Drop()
	}
}

func (k *index) release() {
	k.closeFiles()
	k.counting.Lock()
	defer k.counting.Unlock()
	k.store.recentKeys.Add(-k.counted)
	k.counted = 0
	k.released = true
}

// evict removes the index's files to free disk space. It does not wait for a use that is under way; that use
// will start again.
func (k *index) evict() {
	if removed, _ := RemoveFiles(k.p.Dir()); removed { // The next shortage of room tries any file that stays.
		k.evicted.Store(true)
		k.closeFiles()
	}
}

// load opens the longest chain of sound runs in which each begins where the last ends. It removes all other
// files of the index.
func (k *index) load() error {
	p := k.p
	dir := p.Dir()
	entries, err := dir.FS.ReadDir(dir.Path)
	if err != nil {
		return err
	}
	var found, chain []*keyRun
	for _, e := range entries {
		r := &keyRun{dir: dir}
		_, err := fmt.Sscanf(e.Name(), keysPrefix(dir)+"%d-%d", &r.from, &r.to)
		if err == nil && r.path() == dir.PathOf(e.Name()) && !dir.FromBroker {
			found = append(found, r)
		} else if strings.HasPrefix(e.Name(), datadir.KeysPrefix) && !dir.ReadOnly {
			_ = dir.FS.Remove(dir.PathOf(e.Name())) // If it stays, it only wastes room.
		}
	}
	slices.SortFunc(found, func(a, b *keyRun) int { return cmp.Or(cmp.Compare(a.from, b.from), cmp.Compare(b.to, a.to)) })
	k.until = p.Start()
	for _, r := range found {
		info, err := dir.FS.Stat(r.path())
		if err == nil && (r.from == k.until || len(chain) == 0 && r.from < k.until) && r.to > k.until && r.to <= p.End() {
			if r.Run, err = keyrun.Open(r, info.Size()); err == nil {
				chain, k.until = append(chain, r), r.to
				continue
			}
		}
		r.discard()
	}
	k.runs.Store(&chain)
	k.loaded = true
	return nil
}

// startOver empties the index, so that its next use makes it again. It reports the cause, unless that is
// ordinary work of compaction or of the quota.
func (k *index) startOver(cause error) {
	wasEvicted := k.evicted.Swap(false)
	if !wasEvicted && !errors.Is(cause, ErrRecordGone) {
		k.p.Dir().Report(fmt.Errorf("rebuilding the key index; no record is lost: %w", cause))
	}
	for _, r := range k.all() {
		r.discard()
	}
	k.runs.Store(nil)
	k.setRecent(nil)
	k.until = k.p.Start()
}

// setRecent replaces the keys in memory, and brings the store's count of them up to date.
func (k *index) setRecent(recent map[keyrun.Hash]keyrun.Entry) {
	k.recent = recent
	k.counting.Lock()
	defer k.counting.Unlock()
	if !k.released {
		k.store.recentKeys.Add(int64(len(recent)) - k.counted)
		k.counted = int64(len(recent))
	}
}

// catchUp indexes the records that have been appended since the last use. If ctx ends first, the work is kept
// for the next call. The caller holds busy.
func (k *index) catchUp(ctx context.Context, room keyRoom) (err error) {
	p := k.p
	if err := p.Dir().Readable(); err != nil { // A removed partition has no directory from which to load.
		return err
	}
	k.room = room
	if k.evicted.Load() {
		k.startOver(keyrun.ErrDamaged)
	}
	if !k.loaded {
		err = k.load()
	}
	end := p.End()
	if err != nil || k.until >= end {
		return cmp.Or(err, p.Dir().Readable())
	}
	if end-k.until > recentKeys { // Sorting many keys takes much memory, so partitions take turns.
		if err := k.store.sortingKeys.Acquire(ctx); err != nil {
			return err
		}
		defer k.store.sortingKeys.Unlock()
	}
	var entries []keyrun.Entry
	for k.until < end && err == nil {
		entries, err = k.scan(ctx, entries[:0], end)
		if addErr := k.add(entries); addErr != nil {
			return addErr
		}
	}
	if err == nil {
		err = k.mergeRuns()
	}
	return err
}

// scan returns entries for the next records that the index lacks, and moves k.until past them.
func (k *index) scan(ctx context.Context, entries []keyrun.Entry, end int64) ([]keyrun.Entry, error) {
	k.until = max(k.until, min(k.p.Start(), end))
	r, err := view.NewRecordReader(k.p, record.Offsets(k.until, end))
	if err != nil && k.p.Start() > k.until {
		return entries, nil // Retention has just moved the start, and the next call begins there.
	} else if err != nil {
		return entries, err
	}
	defer r.Close()
	entries = slices.Grow(entries, int(min(end-k.until, keysSortedAtOnce)))
	for count := 1; len(entries) < keysSortedAtOnce; count++ {
		record, err := r.Next(ctx)
		k.until = r.Offset()
		if errors.Is(err, io.EOF) {
			k.until = end
			break
		} else if err != nil {
			return entries, err
		}
		if record.Key != nil {
			entries = append(entries, keyrun.NewEntry(record.Key, record.Offset, record.Timestamp, record.Value == nil))
		}
		if count%(64<<10) == 0 && ctx.Err() != nil {
			return entries, ctx.Err()
		}
	}
	return entries, nil
}

// add takes in the entries that scan has returned. It keeps a few in memory, and writes many as a run.
func (k *index) add(entries []keyrun.Entry) error {
	const fewest = 64 // So few keys are never worth a file.
	from, runs := int64(0), k.all()
	if len(runs) > 0 {
		from = runs[len(runs)-1].to
	}
	count := len(k.recent) + len(entries)
	if count <= fewest || count <= recentKeys && k.store.recentKeys.Load()+int64(len(entries)) <= allRecentKeys {
		if k.recent == nil {
			k.recent = map[keyrun.Hash]keyrun.Entry{}
		}
		for _, e := range entries {
			k.recent[e.Hash] = e
		}
		k.setRecent(k.recent)
		return nil
	}
	r, err := k.write(from, k.until, func() keyrun.Source {
		return keyrun.Merged([]keyrun.Source{k.recentEntries(), keyrun.Sorted(entries)}, 0)
	})
	k.setRecent(nil)
	if err != nil {
		k.until = from
		return err
	}
	k.runs.Store(new(append(slices.Clip(runs), r)))
	return nil
}

func (k *index) recentEntries() keyrun.Source {
	return keyrun.Sorted(slices.Collect(maps.Values(k.recent)))
}

func (k *index) mergeRuns() error {
	runs := k.all()
	first, count := len(runs)-1, int64(0)
	for ; first > 0; first-- {
		count += runs[first].Count
		if runs[first-1].Count >= runGrowth*count {
			break
		}
	}
	if first >= len(runs)-1 {
		return nil
	}
	merged, err := k.write(runs[first].from, runs[len(runs)-1].to, func() keyrun.Source { return keyrun.Merged(entriesOf(runs[first:]), k.p.Start()) })
	if err != nil {
		return err
	}
	k.runs.Store(new(append(slices.Clone(runs[:first]), merged)))
	for _, r := range runs[first:] {
		r.discard()
	}
	return nil
}

// prepareToWrite syncs the records that a run will cover, and fails if no file can be written.
func (k *index) prepareToWrite() error {
	if err := k.p.Writable(); err != nil {
		return err
	}
	if err := k.store.reserve.Require(); err != nil {
		return err
	}
	return k.p.Sync()
}

// write makes a run. The file is not synced, since its checksums show what a power cut has done to it.
func (k *index) write(from, to int64, entries func() keyrun.Source) (r *keyRun, err error) {
	r = &keyRun{dir: k.p.Dir(), from: from, to: to}
	if err = k.prepareToWrite(); err == nil {
		err = r.writeFile(entries(), k.store.hasRoom)
		if errors.Is(err, fs.ErrNotExist) { // The quota has just removed the file.
			err = datadir.ErrOverQuota
		} else if !fault.IsFull(err) {
			return r, err
		}
	}
	if k.room == onDiskOnly {
		return nil, err
	}
	var memory bytes.Buffer
	r.Run, err = keyrun.Write(&memory, entries())
	r.memory = bytes.NewReader(memory.Bytes())
	return r, err
}

// maxRebuilds bounds how often one use of an index starts again.
const maxRebuilds = 3

// use brings the index up to date and runs f. If a run turns out to be damaged, it makes the index again and
// repeats f.
func (k *index) use(ctx context.Context, room keyRoom, f func() error) error {
	if err := k.busy.Acquire(ctx); err != nil {
		return err
	}
	defer k.busy.Unlock()
	for rebuilds := 0; ; rebuilds++ {
		err := k.catchUp(ctx, room)
		if err == nil {
			err = f()
		}
		if rebuilds == maxRebuilds || !errors.Is(err, keyrun.ErrDamaged) {
			return err
		}
		k.startOver(err)
	}
}

// find returns the entry of a key's last retained record.
func (k *index) find(ctx context.Context, hash keyrun.Hash, room keyRoom) (e keyrun.Entry, found bool, err error) {
	err = k.use(ctx, room, func() (err error) {
		e, found = k.recent[hash]
		for runs := k.all(); !found && err == nil && len(runs) > 0; runs = runs[:len(runs)-1] {
			last := runs[len(runs)-1]
			e, found, err = last.Find(last, hash)
		}
		return err
	})
	return e, found && e.Offset() >= k.p.Start(), err
}

// distrust empties an index that has turned out not to match the log.
func (k *index) distrust(cause error) {
	k.busy.Lock()
	defer k.busy.Unlock()
	k.startOver(cause)
}
