package tree

import (
	"context"
	"slices"
	"sync"
	"syscall"

	"topicfs/internal/sys/handover"
)

// lockTable has the flocks of regular files. The kernel would tie each lock to a node, but one name can have
// several nodes. The kernel does keep the locks of directories.
type lockTable struct {
	mu    sync.Mutex // mu guards both fields.
	locks map[lockName]*lock
	held  map[*OpenFile]*lock
}

// lockName says which file a lock is on. A path that is removed and made again is another file, so the name
// also has the ID of an entry that goes away with it: the file's own if it keeps its node, or else its directory's.
type lockName struct {
	path  string
	entry uint64
}

type lock struct {
	holders   int
	exclusive bool
	waiting   []lockWaiter
}

type savedLock struct {
	Exclusive bool `cbor:"exclusive,omitempty"`
}

type lockWaiter struct {
	request uint64
	retry   func()
}

// Lock is one flock request.
type Lock struct {
	// Kind is syscall.F_RDLCK, F_WRLCK or F_UNLCK.
	Kind int
	// Retry, if set, makes the request wait. It is called when it is worth making the same request again.
	Retry func()
}

func (f *OpenFile) lockName() lockName {
	if f.entry.traits.KeepsNode {
		return lockName{f.entry.path, f.entry.ID}
	}
	return lockName{f.entry.path, f.entry.Parent.ID}
}

// Lock is flock. later means that there is no answer until l.Retry is called.
func (f *OpenFile) Lock(ctx context.Context, caller Caller, l Lock) (later bool, errno syscall.Errno) {
	table := &f.t.locks
	exclusive := l.Kind == syscall.F_WRLCK
	table.mu.Lock()
	defer table.mu.Unlock()
	if held := table.held[f]; held != nil && l.Kind != syscall.F_UNLCK && held.exclusive == exclusive {
		return false, 0
	}
	table.drop(f) // As in the kernel, a change from shared to exclusive or back lets go first.
	if l.Kind == syscall.F_UNLCK {
		return false, 0
	}
	other := table.locks[f.lockName()]
	var guardEnded <-chan struct{}
	if other == nil || !other.exclusive && !exclusive {
		guardEnded = f.claimLock()
		if guardEnded == nil {
			table.grant(f, exclusive)
			return false, 0
		}
	} else {
		other.waiting = slices.DeleteFunc(other.waiting, func(w lockWaiter) bool { return w.request == caller.Request })
	}
	switch {
	case l.Retry == nil && guardEnded != nil:
		return false, syscall.EBUSY // EWOULDBLOCK would suggest that it is worth trying again soon.
	case l.Retry == nil:
		return false, syscall.EWOULDBLOCK
	case ctx.Err() != nil:
		return false, syscall.EINTR
	case guardEnded == nil:
		other.waiting = append(other.waiting, lockWaiter{caller.Request, l.Retry})
	default:
		go func() {
			select {
			case <-guardEnded:
				l.Retry()
			case <-ctx.Done():
			}
		}()
	}
	return true, 0
}

func (f *OpenFile) claimLock() <-chan struct{} {
	if guard, ok := f.entry.node.(LockGuard); ok {
		return guard.ClaimLock()
	}
	return nil
}

// grant and drop are called with mu held.
func (table *lockTable) grant(f *OpenFile, exclusive bool) {
	name := f.lockName()
	if table.locks[name] == nil {
		table.locks[name] = &lock{exclusive: exclusive}
	}
	table.held[f] = table.locks[name]
	table.held[f].holders++
	f.t.services.Handover.Apply(handover.Put(f.Key(handover.Lock), savedLock{exclusive}))
}

func (table *lockTable) drop(f *OpenFile) {
	held := table.held[f]
	if held == nil {
		return
	}
	delete(table.held, f)
	if guard, ok := f.entry.node.(LockGuard); ok {
		guard.ReleaseLock()
	}
	f.t.services.Handover.Apply(handover.Delete(f.Key(handover.Lock)))
	held.holders--
	if held.holders == 0 {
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
	if saved, found := handover.Load[savedLock](f.t.services.Handover, f.Key(handover.Lock)); found {
		table.mu.Lock()
		defer table.mu.Unlock()
		f.claimLock() // This succeeds, because the file held the lock before the restart.
		table.grant(f, saved.Exclusive)
	}
}
