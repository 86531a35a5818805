package tree

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
)

// maxLockedRanges bounds the separate ranges that one owner has locked in one file.
const maxLockedRanges = 1000

var errTooManyRanges = fault.New(syscall.ENOLCK, "one process may lock at most %d separate ranges of a file", maxLockedRanges)

// rangeLocks has the locks of fcntl and lockf. As in the kernel, they have no effect on those of flock.
//
// A lock's owner is a process's table of descriptors, or for F_OFD_SETLK an open file, and the kernel does not
// say which. The close of any descriptor names its table, and ends that owner's locks. Any locks that were
// taken through a file and remain at its last close must be the file's own, so they end then. On a file
// that hears of no other closes (see OpenFile.NeedsFlush), a process's locks end then too.
type rangeLocks struct {
	mu      sync.Mutex // mu guards both fields, and each rangeHolder.
	holders map[lockName][]*rangeHolder
	waiting map[uint64]rangeWaiter // The key is the request.
}

// RangeLock is a lock on some bytes, or a request for one.
type RangeLock struct {
	Owner uint64 `cbor:"owner,omitempty"`
	// Kind is syscall.F_RDLCK, F_WRLCK or F_UNLCK.
	Kind  int    `cbor:"kind,omitempty"`
	First uint64 `cbor:"first,omitempty"`
	Last  uint64 `cbor:"last,omitempty"`
	// Process is shown to whoever asks who has the lock.
	Process uint32 `cbor:"process,omitempty"`
}

// rangeHolder is one owner's locks on one name.
type rangeHolder struct {
	owner uint64
	file  *OpenFile   // The owner took its first lock through this file.
	locks []RangeLock // They are in order, and none overlap.
}

type rangeWaiter struct {
	name   lockName
	wanted RangeLock
	retry  func()
}

func (l RangeLock) overlaps(other RangeLock) bool {
	return l.First <= other.Last && other.First <= l.Last
}

func (l RangeLock) touches(other RangeLock) bool {
	return l.First <= other.Last+1 && other.First <= l.Last+1 // This cannot overflow, since a position has 63 bits.
}

func (l RangeLock) blocks(wanted RangeLock) bool {
	if wanted.Kind == syscall.F_UNLCK || l.Owner == wanted.Owner || !l.overlaps(wanted) {
		return false
	}
	return l.Kind == syscall.F_WRLCK || wanted.Kind == syscall.F_WRLCK
}

// withLock returns one owner's locks after a change. Locks of one kind that touch become one.
func withLock(locks []RangeLock, change RangeLock) (changed []RangeLock) {
	for _, old := range locks {
		if old.Kind == change.Kind && old.touches(change) {
			change.First = min(change.First, old.First)
			change.Last = max(change.Last, old.Last)
			continue
		}
		if !old.overlaps(change) {
			changed = append(changed, old)
			continue
		}
		if old.First < change.First {
			before := old
			before.Last = change.First - 1
			changed = append(changed, before)
		}
		if old.Last > change.Last {
			after := old
			after.First = change.Last + 1
			changed = append(changed, after)
		}
	}
	if change.Kind != syscall.F_UNLCK {
		changed = append(changed, change)
	}
	slices.SortFunc(changed, func(a, b RangeLock) int { return cmp.Compare(a.First, b.First) })
	return changed
}

// TestRange is F_GETLK. It returns a lock that is in the way of wanted, or else one of the kind F_UNLCK.
func (f *OpenFile) TestRange(wanted RangeLock) RangeLock {
	table := &f.t.rangeLocks
	table.mu.Lock()
	defer table.mu.Unlock()
	for _, holder := range table.holders[f.lockName()] {
		for _, held := range holder.locks {
			// Asking about F_UNLCK is how an open file finds its own locks.
			isOwn := wanted.Kind == syscall.F_UNLCK && held.Owner == wanted.Owner && held.overlaps(wanted)
			if isOwn || held.blocks(wanted) {
				return held
			}
		}
	}
	return RangeLock{Kind: syscall.F_UNLCK}
}

// LockRange is F_SETLK, or F_SETLKW if retry is set. later means that there is no answer until retry is called.
func (f *OpenFile) LockRange(ctx context.Context, caller Caller, wanted RangeLock, retry func()) (later bool, errno syscall.Errno) {
	later, err := f.t.rangeLocks.lock(ctx, f, caller.Request, wanted, retry)
	return later, f.t.errno(caller, f.entry.path, err)
}

var (
	errLocked   = Unlogged(fault.New(syscall.EAGAIN, "another process has locked it"))
	errDeadlock = fault.New(syscall.EDEADLK, "the lock's holder is waiting for a lock of this process")
)

func (table *rangeLocks) lock(ctx context.Context, f *OpenFile, request uint64, wanted RangeLock, retry func()) (later bool, err error) {
	table.mu.Lock()
	defer table.mu.Unlock()
	delete(table.waiting, request)
	blockers := table.blockersOf(f.lockName(), wanted)
	switch {
	case len(blockers) == 0:
		return false, table.grant(f, wanted)
	case retry == nil:
		return false, errLocked
	case ctx.Err() != nil:
		return false, ctx.Err()
	case table.anyWaitsFor(blockers, wanted.Owner):
		return false, errDeadlock
	}
	table.waiting[request] = rangeWaiter{f.lockName(), wanted, retry}
	return true, nil
}

// blockersOf returns the owners whose locks are in the way. The caller holds mu.
func (table *rangeLocks) blockersOf(name lockName, wanted RangeLock) (owners []uint64) {
	for _, holder := range table.holders[name] {
		if slices.ContainsFunc(holder.locks, func(held RangeLock) bool { return held.blocks(wanted) }) {
			owners = append(owners, holder.owner)
		}
	}
	return owners
}

// anyWaitsFor reports whether any of some owners waits for target, directly or through others. The caller holds mu.
func (table *rangeLocks) anyWaitsFor(owners []uint64, target uint64) bool {
	seen := map[uint64]bool{}
	for len(owners) > 0 {
		owner := owners[0]
		owners = owners[1:]
		if owner == target {
			return true
		}
		if seen[owner] {
			continue
		}
		seen[owner] = true
		for _, w := range table.waiting {
			if w.wanted.Owner == owner {
				owners = append(owners, table.blockersOf(w.name, w.wanted)...)
			}
		}
	}
	return false
}

// grant is called with mu held.
func (table *rangeLocks) grant(f *OpenFile, wanted RangeLock) error {
	holder := &rangeHolder{owner: wanted.Owner, file: f}
	for _, known := range table.holders[f.lockName()] {
		if known.owner == wanted.Owner {
			holder = known
		}
	}
	locks := withLock(holder.locks, wanted)
	if len(locks) > maxLockedRanges {
		return errTooManyRanges
	}
	table.replace(holder, locks)
	return nil
}

// replace gives a holder other locks, saves them, and has the name's waiters try again. The caller holds mu.
func (table *rangeLocks) replace(holder *rangeHolder, locks []RangeLock) {
	name := holder.file.lockName()
	holder.locks = locks
	holders := slices.DeleteFunc(table.holders[name], func(known *rangeHolder) bool { return known == holder })
	change := handover.Delete(holder.key())
	if len(locks) > 0 {
		holders = append(holders, holder)
		change = handover.Put(holder.key(), locks)
	}
	holder.file.t.services.Handover.Apply(change)
	table.holders[name] = holders
	if len(holders) == 0 {
		delete(table.holders, name)
	}
	for request, w := range table.waiting {
		if w.name == name && len(table.blockersOf(name, w.wanted)) == 0 {
			delete(table.waiting, request)
			go w.retry()
		}
	}
}

func (holder *rangeHolder) key() handover.Key {
	return handover.Key{Kind: handover.RangeLocks, Name: strconv.FormatUint(holder.owner, 16), ID: holder.file.ID}
}

// closed ends an owner's locks, when it closes one of the file's descriptors.
func (table *rangeLocks) closed(f *OpenFile, owner uint64) {
	table.unlock(f, func(holder *rangeHolder) bool { return holder.owner == owner })
}

// release ends the locks that remain at a file's last close.
func (table *rangeLocks) release(f *OpenFile) {
	table.unlock(f, func(holder *rangeHolder) bool { return holder.file == f })
}

func (table *rangeLocks) unlock(f *OpenFile, ends func(*rangeHolder) bool) {
	if f.entry.Parent == nil { // The root has no name to be locked by.
		return
	}
	table.mu.Lock()
	defer table.mu.Unlock()
	for _, holder := range slices.Clone(table.holders[f.lockName()]) {
		if ends(holder) {
			table.replace(holder, nil)
		}
	}
}

// restoreRangeLocks must come after the open files have been restored.
func (t *Tree) restoreRangeLocks() {
	table := &t.rangeLocks
	table.mu.Lock()
	defer table.mu.Unlock()
	for _, key := range t.services.Handover.Keys(handover.RangeLocks) {
		locks, _ := handover.Load[[]RangeLock](t.services.Handover, key)
		f := t.OpenFile(key.ID)
		if f == nil || len(locks) == 0 {
			t.services.Handover.Apply(handover.Delete(key))
			continue
		}
		table.replace(&rangeHolder{owner: locks[0].Owner, file: f}, locks)
	}
}
