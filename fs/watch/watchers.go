package watch

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/handover"
)

const (
	// roundDelay is how long a round waits, so that it can announce many appends at once.
	roundDelay = 40 * time.Millisecond
	// restFactor times the length of a round must pass before the next, which bounds the load from rounds.
	restFactor = 5
)

// Interest says what a node's watchers want to hear of. The zero value is for a node that is never nudged.
type Interest struct {
	// Source is the partition, as TOPIC/N, or the topic whose growth changes the node.
	Source string

	// IsFile means that the node is touched when its source grows.
	IsFile bool
	// Base is the first offset of a file that shows one segment. Once a later segment is announced, it is no longer touched.
	Base int64
	// Skip, if it is set, reports whether nobody can be watching the file now.
	Skip func() bool
	// IsMainLog means that this is the usual node of the name log, for whose writes the kernel raises events by itself.
	IsMainLog bool

	// Segments is set for a directory of segments, in which each new one is announced with IN_CREATE. It
	// returns the base of the segment that has an offset, and the bases of those after it.
	Segments func(offset int64) []int64
	// GrewLately reports whether the partition was appended to just now. After a restart, CatchUp uses it to
	// raise the events that the last process may have missed. Only a partition's directory has it.
	GrewLately func() bool
}

// Node is a node that may be watched.
type Node struct {
	Interest
	ID     uint64
	Path   string
	Parent *Node // It is nil if the node's directory has no Interest.
	Entry  any   // Watchers.Lookup returns this.

	source *source // Watchers.Add sets this.
}

// source is a partition or a topic, with those of its nodes that the kernel remembers.
type source struct {
	path string
	// For a directory of segments, the value in nodes is the base of the last segment that has been announced there.
	nodes map[*Node]int64
	// mainWriters counts the writes that are under way through the main log.
	mainWriters atomic.Int32
	hasBeenRead atomic.Bool
}

// Watchers knows the nodes that may be watched, and has them nudged. It is safe for concurrent use.
type Watchers struct {
	nudger   Nudger
	handover handover.Store

	mu      sync.Mutex         // mu guards the fields below, and each source's nodes.
	sources map[string]*source // The key is the source's path.
	grown   map[*source]bool
	running bool   // A round is due, or under way.
	current *round // It is empty between rounds.
}

// New returns watchers that know no node yet.
func New(nudger Nudger, saved handover.Store) *Watchers {
	return &Watchers{nudger: nudger, handover: saved, sources: map[string]*source{}, grown: map[*source]bool{}, current: new(round)}
}

func (n *Node) announcedKey() handover.Key { return handover.Key{Kind: handover.Told, ID: n.ID} }
func (n *Node) aliasPath() string          { return AliasDir + "/" + strconv.FormatUint(n.ID, 10) }

// Add says that the kernel remembers a node, until Remove.
func (w *Watchers) Add(n *Node) {
	announced := w.lastAnnounced(n)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sources[n.Source] == nil {
		w.sources[n.Source] = &source{path: n.Source, nodes: map[*Node]int64{}}
	}
	n.source = w.sources[n.Source]
	n.source.nodes[n] = announced
}

// lastAnnounced takes the segments that a directory has when the kernel first sees it as known to its watchers.
func (w *Watchers) lastAnnounced(dir *Node) int64 {
	if dir.Segments == nil {
		return 0
	}
	if base, found := handover.Load[int64](w.handover, dir.announcedKey()); found {
		return base
	}
	bases := dir.Segments(math.MaxInt64)
	if len(bases) == 0 {
		return 0
	}
	w.handover.Apply(handover.Put(dir.announcedKey(), bases[0]))
	return bases[0]
}

// Remove says that the kernel has forgotten a node.
func (w *Watchers) Remove(n *Node) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if n.Segments != nil {
		w.handover.Apply(handover.Delete(n.announcedKey()))
	}
	delete(n.source.nodes, n)
	if len(n.source.nodes) == 0 {
		delete(w.sources, n.Source)
	}
}

// Opened says that a node has been opened for reading. A topic's log is nudged only from then on, so
// that a topic which is only written to costs no rounds.
func (w *Watchers) Opened(n *Node) { n.source.hasBeenRead.Store(true) }

// BeginWrite says that a write through the main log is under way, so that its records need no nudge.
func (w *Watchers) BeginWrite(n *Node) { n.source.mainWriters.Add(1) }

// EndWrite follows BeginWrite. The kernel raises no event for a write that fails, though it may have stored records.
func (w *Watchers) EndWrite(n *Node, failed bool) {
	n.source.mainWriters.Add(-1)
	if failed {
		w.Grew(n.Source)
	}
}

// Grew says that the partition TOPIC/N has new records.
func (w *Watchers) Grew(path string) {
	const dirAndMainLog = 2
	w.mu.Lock()
	defer w.mu.Unlock()
	if s := w.sources[path]; s != nil {
		kernelTellsAll := s.mainWriters.Load() > 0 && len(s.nodes) <= dirAndMainLog
		if !kernelTellsAll {
			w.schedule(s)
		}
	}
	topic, _, _ := strings.Cut(path, "/")
	if s := w.sources[topic]; s != nil && s.hasBeenRead.Load() {
		w.schedule(s)
	}
}

// CatchUp nudges the partitions that have grown lately, since an earlier process may have died before it did.
func (w *Watchers) CatchUp() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range w.sources {
		for n := range s.nodes {
			if n.GrewLately != nil && n.GrewLately() {
				w.schedule(s)
			}
		}
	}
}

// schedule puts a source into the next round. The caller holds mu.
func (w *Watchers) schedule(s *source) {
	w.grown[s] = true
	if !w.running {
		w.running = true
		time.AfterFunc(roundDelay, w.runRound)
	}
}

func (w *Watchers) runRound() {
	began := time.Now()
	grown := w.takeGrown()
	r := &round{aliases: map[string]*Node{}, hidden: map[string]bool{}, announced: map[*Node]int64{}}
	for _, path := range slices.Sorted(maps.Keys(grown)) {
		r.plan(path, grown[path])
	}
	w.mu.Lock()
	w.current = r
	w.mu.Unlock()

	w.nudger.Nudge(r.steps)

	w.mu.Lock()
	defer w.mu.Unlock()
	for dir, base := range r.announced {
		if _, isRemembered := dir.source.nodes[dir]; isRemembered {
			dir.source.nodes[dir] = base
			w.handover.Apply(handover.Put(dir.announcedKey(), base))
		}
	}
	w.current = new(round)
	w.running = len(w.grown) > 0
	if w.running {
		time.AfterFunc(max(roundDelay, restFactor*time.Since(began)), w.runRound)
	}
}

// takeGrown returns a copy of the nodes of each source that has grown, by the source's path.
func (w *Watchers) takeGrown() map[string]map[*Node]int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	nodes := map[string]map[*Node]int64{}
	for s := range w.grown {
		nodes[s.path] = maps.Clone(s.nodes)
	}
	clear(w.grown)
	return nodes
}

// round is one batch of work for the nudger.
type round struct {
	steps     []Step
	aliases   map[string]*Node // It has the nodes that are yet to be touched, by their paths in AliasDir.
	hidden    map[string]bool  // It has the paths of new segments, which must seem absent until the nudger has made them.
	announced map[*Node]int64  // It has the last new segment of each directory.
}

func (r *round) plan(source string, nodes map[*Node]int64) {
	// A topic's log is not touched by name, since looking it up would visit every partition.
	if isPartition := strings.Contains(source, "/"); isPartition {
		r.steps = append(r.steps, Step{Touch, source + "/log"})
	}
	for n, announced := range nodes {
		if n.Segments != nil {
			r.planSegments(n, announced)
		}
	}
	// These steps come last, so that a node which has just been touched by name has lost its alias.
	for n := range nodes {
		if !n.IsFile || n.Base < nodes[n.Parent] || n.Skip != nil && n.Skip() {
			continue
		}
		r.steps = append(r.steps, Step{TouchOnce, n.aliasPath()})
		r.aliases[n.aliasPath()] = n
	}
}

func (r *round) planSegments(dir *Node, announced int64) {
	for _, base := range dir.Segments(announced) {
		path := dir.Path + "/" + datadir.SegmentName(base)
		if base > announced {
			r.steps = append(r.steps, Step{Create, path})
			r.hidden[path] = true
			r.announced[dir] = base
		}
		r.steps = append(r.steps, Step{Touch, path})
	}
}

// IsNudger reports whether a request comes from the nudger, given the thread that made it.
func (w *Watchers) IsNudger(thread uint32) bool { return w.nudger.Is(thread) }

// Lookup says where the nudger must see something that others do not. It returns the Entry that a path in
// AliasDir stands for, or reports that a path must seem absent.
func (w *Watchers) Lookup(path string) (entry any, isHidden bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if n := w.current.aliases[path]; n != nil {
		return n.Entry, false
	}
	return nil, w.current.hidden[path]
}

// Touched says that the nudger has set a node's time. Its alias goes, so that it is touched only once in a round.
func (w *Watchers) Touched(n *Node) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.current.aliases, n.aliasPath())
}

// Created says that the nudger is making a path, which may now be seen.
func (w *Watchers) Created(path string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.current.hidden, path)
}
