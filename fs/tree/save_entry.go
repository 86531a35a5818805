package tree

import (
	"context"
	"fmt"
	"reflect"
	"runtime/debug"
	"syscall"

	"topicfs/fs/access"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
)

// An entry stays saved for as long as the front end, an open file or a child entry uses it. Any operation that
// may have changed a node calls saveEntry before its caller can learn of the change.

type savedEntry struct {
	Parent  uint64 `cbor:"parent,omitempty"`
	Name    string `cbor:"name,omitempty"`
	Mode    uint32 `cbor:"mode,omitempty"`
	Removed bool   `cbor:"removed,omitempty"`
	// Kind and State are set if the node is a Saver.
	Kind  string `cbor:"kind,omitempty"`
	State any    `cbor:"state,omitempty"`
}

// Saved is what an earlier process saved of an entry or an open file.
type Saved []byte

// StateOf returns what the Save method of the node or the handle had returned.
func StateOf[S any](saved Saved) (S, error) {
	var whole struct {
		State S `cbor:"state,omitempty"`
	}
	if err := handover.Decode(saved, &whole); err != nil {
		return whole.State, unreadable(err)
	}
	return whole.State, nil
}

func unreadable(cause any) error {
	return fault.New(syscall.ESTALE, "its saved state cannot be read: %v", cause)
}

var (
	kindOfState = map[reflect.Type]string{}
	restorers   = map[string]func(saved Saved, dir Node, name string) (Node, error){}
)

// RegisterKind says how to restore the nodes whose Save returns an S. restore is given the node of their
// directory, which must be a D, and their name. It must not wait for a cluster.
//
// Call it from an init function. kind is saved with each such node, so it must keep its meaning in later releases.
func RegisterKind[S comparable, D any](kind string, restore func(state S, dir D, name string) (Node, error)) {
	kindOfState[reflect.TypeFor[S]()] = kind
	restorers[kind] = func(saved Saved, parent Node, name string) (Node, error) {
		state, err := StateOf[S](saved)
		if err != nil {
			return nil, err
		}
		dir, ok := parent.(D)
		if !ok { // The directory itself could not be restored.
			return nil, ErrGone
		}
		return restore(state, dir, name)
	}
}

func (e *Entry) key() handover.Key { return handover.Key{Kind: handover.Entry, ID: e.ID} }

// Keep says that the front end has given out e's ID, which must stay good until Drop.
func (t *Tree) Keep(e *Entry) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.users++
	if e.users > 1 || e == t.root {
		return
	}
	t.Keep(e.Parent)
	t.putEntry(e, e.state())
	if e.watch != nil {
		t.services.Watchers.Add(e.watch)
	}
}

// Drop undoes one Keep.
func (t *Tree) Drop(e *Entry) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.users--
	if e.users > 0 || e == t.root {
		return
	}
	t.services.Handover.Apply(handover.Delete(e.key()))
	if e.watch != nil {
		t.services.Watchers.Remove(e.watch)
	}
	t.Drop(e.Parent)
}

// saveEntry saves an entry again if it has changed.
func (t *Tree) saveEntry(e *Entry) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.users == 0 {
		return
	}
	if state := e.state(); state != e.savedState || e.removed.Load() {
		t.putEntry(e, state)
	}
}

func (e *Entry) state() any {
	if saver, ok := e.node.(Saver); ok && !e.removed.Load() {
		return saver.Save()
	}
	return nil
}

// putEntry is called with e.mu held.
func (t *Tree) putEntry(e *Entry, state any) {
	kind, isRegistered := kindOfState[reflect.TypeOf(state)]
	if state != nil && !isRegistered {
		panic(fmt.Sprintf("%T was not given to RegisterKind", state))
	}
	e.savedState = state
	t.services.Handover.Apply(handover.Put(e.key(), &savedEntry{e.Parent.ID, e.Name, e.traits.Mode, e.removed.Load(), kind, state}))
}

// restoreEntries returns the root and the saved entries, by ID. It calls Keep once for each of the latter.
func (t *Tree) restoreEntries() map[uint64]*Entry {
	entries := map[uint64]*Entry{t.root.ID: t.root}
	for _, key := range t.services.Handover.Keys(handover.Entry) { // A parent comes first, since its ID is lower.
		saved, _ := handover.Load[savedEntry](t.services.Handover, key)
		parent := entries[saved.Parent]
		var n Node
		err := t.containPanic(parent.childPath(saved.Name), func() (err error) {
			n, err = t.restoreNode(key, saved, parent)
			return err
		})
		if err != nil {
			n = newGoneNode(saved.Mode, err)
		}
		e := newEntry(key.ID, parent, saved.Name, n)
		e.removed.Store(err != nil)
		entries[e.ID] = e
		t.lastEntryID.Store(e.ID)
		t.Keep(e)
	}
	return entries
}

func (t *Tree) restoreNode(key handover.Key, saved savedEntry, parent *Entry) (Node, error) {
	if saved.Removed {
		return nil, ErrGone
	}
	if saved.Kind == "" {
		return parent.node.(Directory).Lookup(context.Background(), access.User{}, saved.Name, nil)
	}
	restore := restorers[saved.Kind]
	if restore == nil {
		return nil, unreadable("this release has no files of the kind " + saved.Kind)
	}
	return restore(t.services.Handover.Get(key), parent.node, saved.Name)
}

// containPanic turns a panic in restore into an error. Each new process would meet the same panic, so
// one entry or file would otherwise cost everybody the mount.
func (t *Tree) containPanic(path string, restore func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			t.services.Logger.Error("panic while restoring", "path", path, "cause", cause, "stack", string(debug.Stack()))
			err = unreadable(cause)
		}
	}()
	return restore()
}
