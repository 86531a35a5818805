package tree

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"topicfs/fs/nudge"
	"topicfs/internal/daemon/stash"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/handover"
)

// The kernel raises inotify events only for what goes through the mount, and only on that node. So
// when a partition grows, a nudger touches its nodes that may be watched, which are those that the kernel
// remembers. One that has lost its name to a newer node is reached by its id, in nudge.AliasDir.

const (
	// nudgeDelay gathers the growths that one round tells of.
	nudgeDelay = 40 * time.Millisecond
	// After a long round, the next waits this many times as long.
	nudgeRest = 5
)

// Nudger has the kernel raise events; see nudge.Nudger.
type Nudger interface {
	Nudge(steps []nudge.Step)
	Is(thread uint32) bool
}

// watchers knows which entries may be watched. Without a nudger it does nothing.
type watchers struct {
	nudger Nudger // never changes
	stash  handover.Store

	mu         sync.Mutex          // guards the fields below, and each watched's entries
	partitions map[string]*watched // by path
	grown      map[*watched]bool
	running    bool
	// These last for one round.
	aliases map[string]*Entry // by name, until the entry has been touched
	unborn  map[string]bool   // the paths that the nudger is about to make
}

// watched is what the front end has of one partition.
type watched struct {
	path string
	// entries has the partition's directory, its logs, and its segments' directories and files. The
	// value for such a directory is the base of the last segment that its watchers know of.
	entries map[*Entry]int64
	// writers counts the writes under way through log, of which the kernel tells by itself.
	writers     atomic.Int32
	hasBeenRead atomic.Bool
}

// partitionOf returns the path of the partition or topic whose growth e's watchers want to hear of, or "".
func partitionOf(e *Entry) string {
	switch n := e.node.(type) {
	case *partitionDir:
		return e.path
	case *segmentsDir:
		return e.Parent.path
	case *topicFile:
		if n.parsed.Log {
			return e.Parent.path
		}
	case *viewFile:
		if n.isLog {
			return e.Parent.path
		} else if n.inode != 0 {
			return e.Parent.Parent.path
		}
	}
	return ""
}

func toldKey(e *Entry) handover.Key { return handover.Key{Kind: handover.Told, ID: e.ID} }

// add and remove are called with e.mu held.
func (w *watchers) add(e *Entry) {
	path := partitionOf(e)
	if w.nudger == nil || path == "" {
		return
	}
	var told int64
	if dir, ok := e.node.(*segmentsDir); ok {
		if saved := w.stash.Get(toldKey(e)); saved != nil {
			stash.Numbers(stash.Reader(saved), &told)
		} else if bases := dir.basesFrom(1<<63 - 1); len(bases) > 0 {
			told = bases[0]
			w.saveTold(e, told)
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.partitions[path] == nil {
		w.partitions[path] = &watched{path: path, entries: map[*Entry]int64{}}
	}
	w.partitions[path].entries[e] = told
	e.watched.Store(w.partitions[path])
}

func (w *watchers) saveTold(e *Entry, base int64) {
	var c stash.Codec
	stash.Numbers(&c, &base)
	w.stash.Apply(handover.PutBytes(toldKey(e), c.Take()))
}

func (w *watchers) remove(e *Entry) {
	p := e.watched.Swap(nil)
	if p == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, ok := e.node.(*segmentsDir); ok {
		w.stash.Apply(handover.Delete(toldKey(e)))
	}
	if delete(p.entries, e); len(p.entries) == 0 {
		delete(w.partitions, p.path)
	}
}

// during runs a write to e. If that works, the kernel raises the events for log by itself.
func (w *watchers) during(e *Entry, write func() (worked bool)) {
	p := e.watched.Load()
	if p == nil || e.Name != "log" || e.IsAside() {
		write()
		return
	}
	p.writers.Add(1)
	worked := write()
	if p.writers.Add(-1); !worked {
		w.grew(p.path)
	}
}

// grew is told of each append.
func (w *watchers) grew(path string) {
	const dirAndLog = 2
	w.mu.Lock()
	defer w.mu.Unlock()
	if p := w.partitions[path]; p != nil && (p.writers.Load() == 0 || len(p.entries) > dirAndLog) {
		w.schedule(p)
	}
	topic, _, _ := strings.Cut(path, "/")
	if p := w.partitions[topic]; p != nil && p.hasBeenRead.Load() {
		w.schedule(p)
	}
}

// noteRead has the watchers of a topic's log told from now on. Until then, routing costs no nudges.
func (*watchers) noteRead(e *Entry) {
	if p := e.watched.Load(); p != nil {
		p.hasBeenRead.Store(true)
	}
}

// catchUp tells of the growth that the last process may not have lived to tell of.
func (w *watchers) catchUp(hasGrownLately func(*Entry) bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, p := range w.partitions {
		if slices.ContainsFunc(slices.Collect(maps.Keys(p.entries)), hasGrownLately) {
			w.schedule(p)
		}
	}
}

// schedule is called with mu held.
func (w *watchers) schedule(p *watched) {
	if w.grown[p] = true; !w.running {
		w.running = true
		time.AfterFunc(nudgeDelay, w.round)
	}
}

func (w *watchers) round() {
	began := time.Now()
	w.mu.Lock()
	entries := map[string]map[*Entry]int64{}
	for p := range w.grown {
		entries[p.path] = maps.Clone(p.entries)
	}
	clear(w.grown)
	w.mu.Unlock()

	var r round
	for _, path := range slices.Sorted(maps.Keys(entries)) {
		r.plan(path, entries[path])
	}
	w.mu.Lock()
	w.aliases, w.unborn = r.aliases, r.unborn
	w.mu.Unlock()
	w.nudger.Nudge(r.steps)

	w.mu.Lock()
	defer w.mu.Unlock()
	for dir, base := range r.told {
		if p := dir.watched.Load(); p != nil {
			p.entries[dir] = base
			w.saveTold(dir, base)
		}
	}
	if w.aliases, w.unborn, w.running = nil, nil, len(w.grown) > 0; w.running {
		time.AfterFunc(max(nudgeDelay, nudgeRest*time.Since(began)), w.round)
	}
}

// round is the steps for the partitions that have grown.
type round struct {
	steps   []nudge.Step
	aliases map[string]*Entry
	unborn  map[string]bool
	told    map[*Entry]int64
}

func (r *round) plan(partition string, entries map[*Entry]int64) {
	if r.aliases == nil {
		r.aliases, r.unborn, r.told = map[string]*Entry{}, map[string]bool{}, map[*Entry]int64{}
	}
	if strings.Contains(partition, "/") { // a look-up of a topic's log would look at every partition
		r.steps = append(r.steps, nudge.Step{Action: nudge.Touch, Path: partition + "/log"})
	}
	for e, told := range entries {
		dir, ok := e.node.(*segmentsDir)
		if !ok {
			continue
		}
		for _, base := range dir.basesFrom(told) {
			path := e.childPath(datadir.SegmentName(base))
			if base > told {
				r.steps, r.unborn[path], r.told[e] = append(r.steps, nudge.Step{Action: nudge.Create, Path: path}), true, base
			}
			r.steps = append(r.steps, nudge.Step{Action: nudge.Touch, Path: path})
		}
	}
	for e := range entries { // those that were touched by name are passed over
		if e.IsAside() && e.syncingFiles.Load() > 0 { // only its one writer has it
			continue
		}
		_, isTopic := e.node.(*topicFile)
		if f, ok := e.node.(*viewFile); isTopic || ok && (f.isLog || e.Name >= datadir.SegmentName(entries[e.Parent])) {
			name := strconv.FormatUint(e.ID, 10)
			r.steps, r.aliases[name] = append(r.steps, nudge.Step{Action: nudge.TouchOnce, Path: nudge.AliasDir + "/" + name}), e
		}
	}
}

func (w *watchers) isNudger(caller Caller) bool { return w.nudger != nil && w.nudger.Is(caller.Thread) }

// lookupForNudger answers the look-ups in which the nudger sees what others do not.
func (t *Tree) lookupForNudger(dir Dir, name string) (e *Entry, answered bool) {
	if dir.Entry() == t.root && name == nudge.AliasDir {
		if e = dir.Known(name); e == nil {
			e = t.root.child(t.lastEntryID.Add(1), name, aliasDir{})
		}
		return e, true
	}
	w := &t.watchers
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, inAliases := dir.Entry().node.(aliasDir); inAliases {
		return w.aliases[name], true
	}
	return nil, w.unborn[dir.Entry().childPath(name)]
}

// touched notes that the nudger has set an entry's time.
func (w *watchers) touched(e *Entry) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.aliases, strconv.FormatUint(e.ID, 10))
}

// Mknod makes no file. It only lets the nudger seem to have made one.
func (t *Tree) Mknod(ctx context.Context, caller Caller, dir Dir, name string) (*Entry, Attr, syscall.Errno) {
	w := &t.watchers
	if !w.isNudger(caller) {
		return nil, Attr{}, t.RefuseNewFile(caller, dir, name)
	}
	w.mu.Lock()
	delete(w.unborn, dir.Entry().childPath(name))
	w.mu.Unlock()
	return t.Lookup(ctx, caller, dir, name)
}

// aliasDir is nudge.AliasDir. For all but the nudger it is empty.
type aliasDir struct{}

func (aliasDir) mode() uint32                                       { return syscall.S_IFDIR | 0o500 }
func (aliasDir) stat(context.Context) (int64, time.Time, error)     { return 0, time.Time{}, nil }
func (aliasDir) lookup(context.Context, string, node) (node, error) { return nil, errNotFound }
func (aliasDir) list(context.Context) ([]DirEntry, error)           { return nil, nil }
