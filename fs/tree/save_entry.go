package tree

import (
	"context"
	"runtime/debug"
	"strings"
	"sync"
	"syscall"
	"time"

	"topicfs/engine"
	"topicfs/internal/backend"
	"topicfs/internal/daemon/stash"
	"topicfs/internal/data/format"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
)

// An entry is in the stash for as long as the front end, an open file or a child has it.
// Whoever changes a node calls saveEntry before any caller can learn of the change.

// Keep says that the front end has given out e's ID, which must stay good until Drop.
func (t *Tree) Keep(e *Entry) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.users++; e.users == 1 && e.Parent != nil {
		t.Keep(e.Parent)
		t.putEntry(e)
		t.watchers.add(e)
	}
}

// Drop undoes one Keep.
func (t *Tree) Drop(e *Entry) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.users--; e.users == 0 && e.Parent != nil {
		t.stash.Apply(handover.Delete(handover.Key{Kind: handover.Entry, ID: e.ID}))
		t.watchers.remove(e)
		t.Drop(e.Parent)
	}
}

// saveEntry brings the stash up to date with a node that may have changed.
func (t *Tree) saveEntry(e *Entry) {
	_, isView := e.node.(*viewFile)
	_, isTopic := e.node.(*topicFile)
	if _, isCursor := e.node.(*cursorFile); isView || isTopic || isCursor || e.removed.Load() {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.users > 0 {
			t.putEntry(e)
		}
	}
}

var codecs = sync.Pool{New: func() any { return new(stash.Codec) }}

// putEntry is called with e.mu held.
func (t *Tree) putEntry(e *Entry) {
	if t.stash == nil {
		return
	}
	c, saved := codecs.Get().(*stash.Codec), describe(e)
	defer codecs.Put(c)
	saved.carry(c)
	t.stash.Apply(handover.PutBytes(handover.Key{Kind: handover.Entry, ID: e.ID}, c.Take()))
}

// nodeKind's numbers are part of the stash's layout.
type nodeKind uint8

const (
	kindGone nodeKind = iota
	kindText
	kindDaemon
	kindTopic
	kindConfig
	kindTopicFile
	kindPartition
	kindCursors
	kindCursor
	kindCopy
	kindCtl
	kindFollow
	kindView
	kindSegments
	kindPersonal
	kindAliases
	kindKeys
	kindMember
	kindUnreadable
)

// savedEntry is an entry as the stash has it. Each kind uses only a few of the fields.
type savedEntry struct {
	parent uint64
	name   string
	kind   nodeKind
	mode   uint32

	text     string // a file's content, a topic's origin, or a composite's or a format's name
	modified time.Time
	offset   int64 // a cursor's; for a view, its partition's number; for a partition, its serial number
	removed  bool
	marked   bool // a cursor has been written, or a view's node is spent
	thread   uint32
	rights   rights // a personal file's owner, or what a topic's file was granted
	inode    uint64 // a segment's
	view     engine.SavedView
}

func (s *savedEntry) carry(c *stash.Codec) {
	stash.Numbers(c, &s.parent)
	c.String(&s.name)
	stash.Numbers(c, &s.kind)
	stash.Numbers(c, &s.mode, &s.thread)
	s.rights.carry(c)
	stash.Numbers(c, &s.inode)
	c.String(&s.text)
	c.Time(&s.modified)
	stash.Numbers(c, &s.offset)
	c.Bools(&s.removed, &s.marked)
	c.Tagged(&s.view)
}

func (r *rights) carry(c *stash.Codec) { stash.Numbers(c, &r.uid, &r.gid, &r.bits) }

func describe(e *Entry) savedEntry {
	s := savedEntry{parent: e.Parent.ID, name: e.Name, mode: e.node.mode()}
	if e.removed.Load() {
		return s
	}
	if records, ok := topicRecordsOf(e); ok {
		s.rights = records.granted
	}
	switch n := e.node.(type) {
	case *textFile:
		s.kind, s.text, s.modified = kindText, n.content, n.modified
	case *personalFile:
		s.kind, s.text, s.modified, s.rights.owner = kindPersonal, n.content, n.modified, n.owner
	case aliasDir:
		s.kind = kindAliases
	case *segmentsDir:
		s.kind = kindSegments
	case *daemonFile:
		s.kind, s.text, s.modified = kindDaemon, n.content, n.modified
	case *configFile:
		s.kind, s.text, s.modified = kindConfig, n.content, n.modified
	case *topicDir:
		s.kind, s.text = kindTopic, n.topic.Origin()
	case *topicFile:
		if s.kind = kindTopicFile; n.made() != nil {
			s.text = n.made().Name()
		}
	case *keysDir:
		s.kind = kindKeys
	case *partitionDir:
		s.kind, s.offset = kindPartition, n.serial
	case *cursorsDir:
		s.kind = kindCursors
	case *cursorFile:
		n.mu.Lock()
		defer n.mu.Unlock()
		s.kind, s.removed, s.marked, s.offset, s.modified = kindCursor, n.removed, n.saved, n.last.Offset, n.last.Saved
	case *copyFile, *conditionalFile:
		s.kind = kindCopy
	case *memberFile:
		s.kind = kindMember
	case *unreadableLog:
		s.kind, s.text = kindUnreadable, n.format.Name
	case *ctlFile:
		s.kind = kindCtl
	case *followFile:
		s.kind = kindFollow
	case *viewFile:
		s.kind, s.thread, s.marked, s.view = kindView, n.thread, n.spent.Load(), n.view.Load().Saved()
		s.inode, s.offset = n.inode, int64(n.p.Number())
	}
	return s
}

// restoreEntries returns the root and the entries in the stash, by ID. Each is kept once.
func (t *Tree) restoreEntries() map[uint64]*Entry {
	entries := map[uint64]*Entry{t.root.ID: t.root}
	for _, key := range t.stash.Keys(handover.Entry) { // a parent's ID is lower than its child's
		var saved savedEntry
		saved.carry(stash.Reader(t.stash.Get(key)))
		parent := entries[saved.parent]
		var n node
		err := t.containPanic(parent.childPath(saved.name), func() (err error) {
			n, err = t.restoreNode(parent.node, &saved)
			return err
		})
		if err != nil {
			n = newGoneNode(saved.mode, err)
		}
		e := parent.child(key.ID, saved.name, n)
		e.removed.Store(err != nil)
		entries[e.ID] = e
		t.lastEntryID.Store(e.ID)
		t.Keep(e)
	}
	return entries
}

// containPanic turns a panic in restore into an error. Each new process would meet the same panic, so
// one entry or file would otherwise cost everybody the mount.
func (t *Tree) containPanic(path string, restore func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			t.logger.Error("panic while restoring", "path", path, "cause", cause, "stack", string(debug.Stack()))
			err = fault.New(syscall.ESTALE, "its saved state cannot be read: %v", cause)
		}
	}()
	return restore()
}

var errGone = fault.Of(engine.ErrRemoved, "it was removed")

func (t *Tree) restoreNode(parent node, s *savedEntry) (node, error) {
	text := textFile{s.text, s.modified, s.mode}
	switch s.kind {
	case kindGone:
		return nil, errGone
	case kindText:
		return &text, nil
	case kindAliases:
		return aliasDir{}, nil
	case kindPersonal:
		return &personalFile{textFile: text, owner: s.rights.owner}, nil
	case kindDaemon:
		return &daemonFile{text, t}, nil
	}
	switch dir := parent.(type) {
	case *rootDir:
		if topic, err := t.backend.Topic(s.name); err == nil && topic.Origin() == s.text {
			return &topicDir{t, topic}, nil
		}
	case *topicDir:
		if s.kind == kindConfig {
			return &configFile{text, dir.topic}, nil
		}
		if s.kind == kindTopicFile || s.kind == kindFollow {
			return restoreTopicFile(topicRecords{t, dir.topic, s.rights}, s)
		}
		n, err := dir.lookup(context.Background(), s.name, nil)
		if partition, ok := n.(*partitionDir); ok && partition.serial != s.offset {
			return nil, errGone
		}
		return n, err
	case *keysDir:
		owner, err := dir.records.topic.Partition(context.Background(), int(s.offset))
		if err != nil {
			return nil, err
		}
		return restoreView(owner, s, false)
	case *partitionDir:
		return dir.restore(s)
	case *segmentsDir:
		return restoreView(dir.owner, s, false)
	case *cursorsDir:
		return &cursorFile{p: dir.p, name: s.name, removed: s.removed, saved: s.marked, last: engine.Cursor{Offset: s.offset, Saved: s.modified}}, nil
	}
	return nil, errGone
}

// restoreTopicFile leaves a file that was not open without its content, which the next use makes anew.
func restoreTopicFile(records topicRecords, s *savedEntry) (node, error) {
	n, err := newRecordsNode(s.name, records)
	if err != nil || s.text == "" {
		return n, err
	}
	f := n.(*topicFile)
	topic, err := f.records.stored()
	if err != nil {
		return nil, err
	}
	if f.isTable() {
		if table, err := topic.RestoreTable(s.text); table == nil {
			return f, err
		} else {
			f.content = table
		}
	} else if merge, err := topic.RestoreMerge(s.text, records.mayJoin); merge == nil {
		return f, err
	} else {
		f.content = merge
	}
	return f, nil
}

// restore is lookup for a saved node. It never waits for a cluster.
func (d *partitionDir) restore(s *savedEntry) (node, error) {
	if s.kind != kindFollow && s.kind != kindView && s.kind != kindSegments && s.kind != kindUnreadable {
		return d.lookup(context.Background(), s.name, nil)
	}
	owner, err := d.topic.Partition(context.Background(), d.number)
	if err != nil {
		return nil, err
	}
	switch log, err := owner.StoredRecords(); s.kind {
	case kindFollow:
		return &followFile{d.t, records{log, owner}, s.name}, err
	case kindUnreadable:
		return &unreadableLog{d.t, owner, format.Named(s.text)}, err
	case kindSegments:
		format, _ := segmentsFormat(s.name)
		return &segmentsDir{d.t, owner, format, d.path() + "/" + s.name}, err
	}
	return restoreView(owner, s, strings.HasPrefix(s.name, "log"))
}

func restoreView(owner backend.Partition, s *savedEntry, isLog bool) (node, error) {
	log, err := owner.StoredRecords()
	if err != nil {
		return nil, err
	}
	view, err := log.RestoreView(s.view)
	f := &viewFile{p: records{log, owner}, format: s.view.Format, isLog: isLog, inode: s.inode, thread: s.thread}
	f.view.Store(view)
	f.spent.Store(s.marked)
	return f, err
}

// goneFile stands for a file that could not be restored, most likely because it was removed.
// So does goneDir for a directory, and goneHandle for an open file. They never change.
type goneFile struct {
	bits  uint32
	cause error
}

type goneDir struct{ goneFile }

type goneHandle struct{ cause error }

func newGoneNode(mode uint32, cause error) node {
	f := goneFile{mode, fault.New(syscall.ESTALE, "it could not be kept open through a restart of the daemon: %v", cause)}
	if mode&syscall.S_IFDIR != 0 {
		return &goneDir{f}
	}
	return &f
}

func (f *goneFile) mode() uint32               { return f.bits }
func (f *goneFile) open(Flags) (handle, error) { return nil, f.cause }
func (f *goneFile) sync() error                { return f.cause }

func (f *goneFile) stat(context.Context) (int64, time.Time, error) {
	return 0, time.Time{}, unlogged{f.cause}
}

// reopen keeps the saved state of any kind of directory from being read as that of a plain listing.
func (f *goneFile) reopen(Flags) (handle, error) { return nil, f.cause }

func (*goneDir) lookup(context.Context, string, node) (node, error) { return nil, errNotFound }
func (*goneDir) list(context.Context) ([]DirEntry, error)           { return nil, nil }

func (h goneHandle) read(context.Context, Read) (Reply, error) { return Reply{}, h.cause }
func (h goneHandle) write(context.Context, Write) (int, error) { return 0, h.cause }
func (h goneHandle) flush() (bool, error)                      { return false, h.cause }
func (h goneHandle) failure() error                            { return h.cause }
func (goneHandle) release() error                              { return nil }
