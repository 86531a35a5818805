package tree

import (
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/fault"
)

// Access is access(2). A refusal stays out of .errors, since the caller only asked.
func (t *Tree) Access(caller Caller, e *Entry, want uint32) syscall.Errno {
	return fault.Errno(t.permit(caller, e, want))
}

// permit checks the rights that the kernel does not. The kernel checks owners and modes
// only if other users are let in, since that costs one more request for each open.
func (t *Tree) permit(caller Caller, e *Entry, want uint32) error {
	allowed := e.traits.Mode >> 6
	if !t.services.Policy.AllowOther && caller.UID != 0 {
		switch r := e.node.Rights(); {
		case r.UID == caller.UID:
			allowed &= r.Bits >> 6
		case r.GID == caller.GID:
			allowed &= r.Bits >> 3
		default:
			allowed &= r.Bits
		}
	}
	switch missing := want &^ allowed; {
	case want&unix.W_OK != 0 && t.services.Store.ReadOnly() && !e.traits.IsDaemon:
		return fault.New(syscall.EROFS, "the mount is read-only")
	case missing&unix.W_OK != 0:
		return fault.New(syscall.EACCES, "its mode does not let it be written")
	case missing != 0:
		return fault.New(syscall.EACCES, "its mode does not let it be read")
	}
	if guard, ok := e.node.(Guard); ok {
		return guard.Permit(caller.user(), want)
	}
	return nil
}

// changeRights is chown and chmod.
func (t *Tree) changeRights(caller Caller, e *Entry, asked datadir.Access) error {
	old := e.node.Rights()
	var change datadir.Access
	if asked.UID != nil && *asked.UID != old.UID {
		change.UID = asked.UID
	}
	if asked.GID != nil && *asked.GID != old.GID {
		change.GID = asked.GID
	}
	if asked.Mode != nil {
		change.Mode = new(*asked.Mode & (syscall.S_ISVTX | 0o777))
	}
	t.removing.Lock()
	defer t.removing.Unlock()
	switch {
	case change == datadir.Access{}:
		return nil
	case e.IsRemoved(): // Rights are stored by path, and the path may be another user's by now.
		return ErrGone
	case e.traits.SetAccess == nil && e.traits.Listed:
		return nil
	case e.traits.SetAccess == nil:
		return fault.New(syscall.EPERM, "only directories, log and config have owners and modes of their own; the other files follow them")
	case caller.UID != 0 && !t.services.Policy.AllowOther && (caller.UID != old.UID || change.UID != nil):
		return fault.New(syscall.EPERM, "only root can give a file away, or change another's")
	}
	return e.traits.SetAccess(change)
}
