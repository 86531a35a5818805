package tree

import (
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/fault"
)

type owner struct{ uid, gid uint32 }

// rights is a name's owner and permission bits.
type rights struct {
	owner
	bits uint32
}

// stored returns the rights that chown and chmod have given to a path, or else the defaults.
func (t *Tree) stored(path string, mode uint32) rights {
	r, a := rights{t.owner, mode & 0o777 &^ t.umask}, t.store.Access(path)
	if a.UID != nil {
		r.uid = *a.UID
	}
	if a.GID != nil {
		r.gid = *a.GID
	}
	if a.Mode != nil {
		r.bits = *a.Mode
	}
	return r
}

// accessPath returns the path whose stored rights a name obeys, and whether chown
// and chmod of the name change them. Every file that shows a partition obeys its log.
func accessPath(e *Entry) (path string, changeable bool) {
	if _, ok := e.node.(*segmentsDir); ok {
		return e.Parent.childPath("log"), false
	}
	if _, isDir := e.node.(directory); isDir {
		_, isKeys := e.node.(*keysDir)
		return e.path, !isKeys
	}
	switch dir := e.Parent; dir.node.(type) {
	case *topicDir:
		return e.path, e.Name == "config"
	case *cursorsDir:
		return dir.path, false
	case *segmentsDir:
		return accessPath(dir)
	case *partitionDir:
		if e.Name == "ctl" {
			return dir.Parent.childPath("config"), false
		}
		return dir.childPath("log"), strings.HasPrefix(e.Name, "log") && e.node.mode() == modeReadWrite
	}
	return e.path, false
}

// topicRecordsOf returns the topic whose partitions a file draws on, if it draws on all.
func topicRecordsOf(e *Entry) (topicRecords, bool) {
	if dir, ok := e.Parent.nodeOrNil().(*keysDir); ok {
		return dir.records, true
	}
	switch n := e.node.(type) {
	case *topicFile:
		return n.records, true
	case *followFile:
		records, ok := n.p.(topicRecords)
		return records, ok
	}
	return topicRecords{}, false
}

func (t *Tree) rightsOf(e *Entry) rights {
	if records, ok := topicRecordsOf(e); ok {
		r := records.rights()
		r.bits &= e.node.mode()
		return r
	}
	path, changeable := accessPath(e)
	switch n := e.node.(type) {
	case *keysDir:
		r := n.records.rights()
		r.bits = r.bits&0o444 | r.bits&0o444>>2
		return r
	case *memberFile: // permit decides
		return rights{t.owner, 0o666}
	case *personalFile:
		return rights{n.owner, n.bits & 0o777}
	case *segmentsDir: // its owner must be able to write, or the kernel would stop the nudger
		log := t.stored(path, modeReadWrite)
		return rights{log.owner, log.bits&0o444 | log.bits&0o444>>2 | 0o200}
	}
	mode := e.node.mode()
	if _, isCursor := e.node.(*cursorFile); isCursor || mode&syscall.S_IFDIR != 0 {
		mode = modeDir
	} else if path != e.path {
		mode = modeReadWrite
	}
	r := t.stored(path, mode)
	if !changeable || path != e.path {
		r.bits &= e.node.mode() & 0o777
	}
	return r
}

// Access is access(2). A refusal stays out of .errors, since the caller only asked.
func (t *Tree) Access(caller Caller, e *Entry, want uint32) syscall.Errno {
	return fault.Errno(t.permit(caller, e, want))
}

// permit checks the rights that the kernel does not. The kernel checks owners and modes
// only if other users are let in, since that costs one more request for each open.
func (t *Tree) permit(caller Caller, e *Entry, want uint32) error {
	allowed := e.node.mode() >> 6
	if !t.allowOther && caller.UID != 0 {
		switch r := t.rightsOf(e); {
		case r.uid == caller.UID:
			allowed &= r.bits >> 6
		case r.gid == caller.GID:
			allowed &= r.bits >> 3
		default:
			allowed &= r.bits
		}
	}
	_, isDaemon := e.node.(*daemonFile)
	switch missing := want &^ allowed; {
	case want&unix.W_OK != 0 && t.store.ReadOnly() && !isDaemon:
		return fault.New(syscall.EROFS, "the mount is read-only")
	case missing&unix.W_OK != 0:
		return fault.New(syscall.EACCES, "its mode does not let it be written")
	case missing != 0:
		return fault.New(syscall.EACCES, "its mode does not let it be read")
	}
	switch n := e.node.(type) {
	case *memberFile:
		return t.permitMember(caller, n.topic)
	case *cursorsDir:
		if want&unix.W_OK != 0 {
			return t.permitReader(caller, e.Parent)
		}
	case *cursorFile:
		return t.permitReader(caller, e.Parent.Parent)
	}
	return nil
}

// changeRights is chown and chmod.
func (t *Tree) changeRights(caller Caller, e *Entry, asked datadir.Access) error {
	old := t.rightsOf(e)
	var change datadir.Access
	if asked.UID != nil && *asked.UID != old.uid {
		change.UID = asked.UID
	}
	if asked.GID != nil && *asked.GID != old.gid {
		change.GID = asked.GID
	}
	if asked.Mode != nil {
		change.Mode = new(*asked.Mode & (syscall.S_ISVTX | 0o777))
	}
	path, changeable := accessPath(e)
	t.removing.Lock()
	defer t.removing.Unlock()
	switch {
	case change == datadir.Access{}:
		return nil
	case e.isRemoved(): // Rights are stored by path, and the path may be another user's by now.
		return errGone
	case !changeable && isListed(e):
		return nil // nothing changes, but chown -R and chmod -R must not fail on it
	case !changeable:
		return fault.New(syscall.EPERM, "only directories, log and config have owners and modes of their own; the other files follow them")
	case caller.UID != 0 && !t.allowOther && (caller.UID != old.uid || change.UID != nil):
		return fault.New(syscall.EPERM, "only root can give a file away, or change another's")
	}
	return t.setAccess(path, change)
}

func isListed(e *Entry) bool {
	_, isCursor := e.node.(*cursorFile)
	return isCursor || slices.Contains([]string{"start", "end", "stats", ".errors"}, e.Name)
}

func (t *Tree) setAccess(path string, change datadir.Access) error {
	defer t.layoutChanges.Add(1)
	return t.backend.SetAccess(path, change)
}

// permitLookup keeps @ names for the log's readers. Even without an open, their
// sizes would tell each record's length and time.
func (t *Tree) permitLookup(caller Caller, dir *Entry, name string) error {
	if _, isPartition := dir.node.(*partitionDir); isPartition && strings.HasPrefix(name, "@") {
		return t.permitReader(caller, dir)
	}
	if topic, ok := dir.node.(*topicDir); ok && (strings.HasPrefix(name, "@") || strings.HasPrefix(name, tableName)) {
		if !t.allows(caller, t.recordsOfTopic(topic.topic).granted, syscall.S_IROTH) {
			return fault.New(syscall.EACCES, "it is only for those who may read the log of every partition")
		}
	}
	return nil
}

// permitReader refuses a caller who may not read a partition's log. The kernel cannot
// check this for a cursor, whose one mode already stands for the rights to cursors/.
func (t *Tree) permitReader(caller Caller, partition *Entry) error {
	if log := partition.childPath("log"); !t.allows(caller, t.stored(log, modeReadWrite), syscall.S_IROTH) {
		return fault.New(syscall.EACCES, "it is only for those who may read %s", log)
	}
	return nil
}

// allows reports whether r gives the caller the rights in want, which has the bits for others.
func (t *Tree) allows(caller Caller, r rights, want uint32) bool {
	if !t.allowOther || caller.UID == 0 {
		return true
	}
	if caller.UID == r.uid {
		want <<= 6
	} else if groupDiffers := (r.bits>>3^r.bits)&want != 0; groupDiffers && inGroup(caller, r.gid) {
		want <<= 3
	}
	return r.bits&want == want
}

// inGroup reports whether the caller is in a group. It asks /proc, since
// a request carries no supplementary groups.
func inGroup(caller Caller, gid uint32) bool {
	if caller.GID == gid {
		return true
	}
	return slices.Contains(strings.Fields(procStatus(caller.Thread, "Groups")), strconv.FormatUint(uint64(gid), 10))
}
