package tree

import (
	"context"
	"slices"
	"sync"
	"syscall"

	"topicfs/internal/daemon/stash"
	"topicfs/internal/sys/handover"
)

// lockTable has the files' flocks. The kernel's own would belong to a node, and one name can have several.
// Those of directories stay with the kernel.
type lockTable struct {
	mu    sync.Mutex // guards both fields
	locks map[lockName]*lock
	held  map[*OpenFile]*lock
}

// lockName is a path. What is removed and made again is another file, so it goes by an entry too: a cursor's
// own, or the directory's.
type lockName struct {
	path  string
	entry uint64
}

type lock struct {
	holders   int
	exclusive bool
	waiting   []lockWaiter
}

type lockWaiter struct {
	request uint64
	retry   func()
}

// Lock is one flock request. It is a plain value.
type Lock struct {
	Kind int // syscall.F_RDLCK, F_WRLCK or F_UNLCK
	// Retry, if set, makes the request wait. It is called when it is worth making the same request again.
	Retry func()
}

func (f *OpenFile) isCursor() bool {
	_, is := f.entry.node.(*cursorFile)
	return is
}

func (f *OpenFile) lockName() lockName {
	if f.isCursor() {
		return lockName{f.entry.path, f.entry.ID}
	}
	return lockName{f.entry.path, f.entry.Parent.ID}
}

// Lock is flock. later means that there is no answer until l.Retry is called.
func (f *OpenFile) Lock(ctx context.Context, caller Caller, l Lock) (later bool, errno syscall.Errno) {
	table, name, exclusive := &f.t.locks, f.lockName(), l.Kind == syscall.F_WRLCK
	table.mu.Lock()
	defer table.mu.Unlock()
	if held := table.held[f]; held != nil && l.Kind != syscall.F_UNLCK && held.exclusive == exclusive {
		return false, 0
	}
	if table.drop(f); l.Kind == syscall.F_UNLCK { // as in the kernel, a change of kind lets go first
		return false, 0
	}
	other := table.locks[name]
	var groupEnded <-chan struct{}
	if other == nil || !other.exclusive && !exclusive {
		if groupEnded = f.claimCursor(); groupEnded == nil {
			table.grant(f, exclusive)
			return false, 0
		}
	} else {
		other.waiting = slices.DeleteFunc(other.waiting, func(w lockWaiter) bool { return w.request == caller.Request })
	}
	switch {
	case l.Retry == nil && groupEnded != nil:
		return false, syscall.EBUSY // unlike a lock, a group is no fellow worker that will be done soon
	case l.Retry == nil:
		return false, syscall.EWOULDBLOCK
	case ctx.Err() != nil:
		return false, syscall.EINTR
	case groupEnded == nil:
		other.waiting = append(other.waiting, lockWaiter{caller.Request, l.Retry})
	default:
		go func() {
			select {
			case <-groupEnded:
				l.Retry()
			case <-ctx.Done():
			}
		}()
	}
	return true, 0
}

// claimCursor keeps the listener's consumer group of the same name off a cursor that is to be locked. If
// that group has members, it returns a channel that is closed when they have gone.
func (f *OpenFile) claimCursor() <-chan struct{} {
	if !f.isCursor() {
		return nil
	}
	return f.t.commons.ClaimForLock(f.entry.Name)
}

// grant and drop are called with mu held.
func (table *lockTable) grant(f *OpenFile, exclusive bool) {
	name := f.lockName()
	if table.locks == nil {
		table.locks, table.held = map[lockName]*lock{}, map[*OpenFile]*lock{}
	}
	if table.locks[name] == nil {
		table.locks[name] = &lock{exclusive: exclusive}
	}
	table.held[f] = table.locks[name]
	table.held[f].holders++
	var c stash.Codec
	c.Bools(&exclusive)
	f.t.stash.Apply(handover.PutBytes(f.key(handover.Lock), c.Take()))
}

func (table *lockTable) drop(f *OpenFile) {
	held := table.held[f]
	if held == nil {
		return
	}
	if delete(table.held, f); f.isCursor() {
		f.t.commons.ReleaseLock(f.entry.Name)
	}
	f.t.stash.Apply(handover.Delete(f.key(handover.Lock)))
	if held.holders--; held.holders == 0 {
		delete(table.locks, f.lockName())
		go func() {
			for _, w := range held.waiting {
				w.retry()
			}
		}()
	}
}

func (table *lockTable) release(f *OpenFile) {
	table.mu.Lock()
	defer table.mu.Unlock()
	table.drop(f)
}

func (table *lockTable) restore(f *OpenFile) {
	if saved := f.t.stash.Get(f.key(handover.Lock)); saved != nil {
		var exclusive bool
		stash.Reader(saved).Bools(&exclusive)
		table.mu.Lock()
		defer table.mu.Unlock()
		f.claimCursor() // it held the lock before, so no group has the name
		table.grant(f, exclusive)
	}
}
