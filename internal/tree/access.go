package tree

import (
	"slices"
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/engine"
	"topicfs/internal/fault"
)

// rights is a name's owner and permission bits.
type rights struct {
	fuse.Owner
	bits uint32
}

// governed is a node whose rights are not those stored under its own path.
type governed interface {
	rights(s *Server, in *inode) rights
}

// stored returns the rights that chown and chmod have given to a path.
func (s *Server) stored(path string, mode uint32) rights {
	r, a := rights{s.owner, mode & 0o777 &^ s.umask}, s.store.Access(path)
	if a.UID != nil {
		r.Uid = *a.UID
	}
	if a.GID != nil {
		r.Gid = *a.GID
	}
	if a.Mode != nil {
		r.bits = *a.Mode
	}
	return r
}

// accessPath returns the path whose stored rights a name obeys, and whether chown
// and chmod of the name change them. All that shows a partition obeys its log.
func accessPath(in *inode) (path string, changeable bool) {
	if _, isDir := in.node.(directory); isDir {
		return in.path, true
	}
	switch dir := in.parent; dir.node.(type) {
	case *topicDir:
		return in.path, in.name == "config"
	case *cursorsDir:
		return dir.path, false
	case *partitionDir:
		if in.name == "ctl" {
			return dir.parent.childPath("config"), false
		}
		return dir.childPath("log"), strings.HasPrefix(in.name, "log") && in.node.mode() == modeReadWrite
	}
	return in.path, false
}

func (s *Server) rightsOf(in *inode) rights {
	if g, ok := in.node.(governed); ok {
		return g.rights(s, in)
	}
	path, changeable := accessPath(in)
	mode := in.node.mode()
	if _, isCursor := in.node.(*cursorFile); isCursor || mode&syscall.S_IFDIR != 0 {
		mode = modeDir
	} else if path != in.path {
		mode = modeReadWrite
	}
	r := s.stored(path, mode)
	if !changeable || path != in.path {
		r.bits &= in.node.mode() & 0o777
	}
	return r
}

// permit checks what the kernel does not. With other users let in, it checks the
// modes itself, at the price of one more request for each open.
func (s *Server) permit(caller *fuse.Caller, in *inode, want uint32) error {
	allowed := in.node.mode() >> 6
	if !s.allowOther && caller.Uid != 0 {
		switch r := s.rightsOf(in); {
		case r.Uid == caller.Uid:
			allowed &= r.bits >> 6
		case r.Gid == caller.Gid:
			allowed &= r.bits >> 3
		default:
			allowed &= r.bits
		}
	}
	switch missing := want &^ allowed; {
	case want&fuse.W_OK != 0 && s.store.ReadOnly() && in.name != daemonName:
		return fault.New(syscall.EROFS, "the mount is read-only")
	case missing&fuse.W_OK != 0:
		return fault.New(syscall.EACCES, "its mode does not let it be written")
	case missing != 0:
		return fault.New(syscall.EACCES, "its mode does not let it be read")
	}
	switch in.node.(type) {
	case *cursorsDir:
		if want&fuse.W_OK != 0 {
			return s.permitReader(caller, in.parent)
		}
	case *cursorFile:
		return s.permitReader(caller, in.parent.parent)
	}
	return nil
}

// changeRights is chown and chmod.
func (s *Server) changeRights(request *fuse.SetAttrIn, in *inode) error {
	old := s.rightsOf(in)
	var change engine.Access
	if uid, ok := request.GetUID(); ok && uid != old.Uid {
		change.UID = &uid
	}
	if gid, ok := request.GetGID(); ok && gid != old.Gid {
		change.GID = &gid
	}
	if mode, ok := request.GetMode(); ok {
		change.Mode = new(mode & (syscall.S_ISVTX | 0o777))
	}
	path, changeable := accessPath(in)
	switch caller := request.Caller; {
	case change == engine.Access{}:
		return nil
	case !changeable && isListed(in):
		return nil // it goes on following, and chown -R and chmod -R succeed
	case !changeable:
		return fault.New(syscall.EPERM, "only directories, log and config have owners and modes of their own; the other files follow them")
	case caller.Uid != 0 && !s.allowOther && (caller.Uid != old.Uid || change.UID != nil):
		return fault.New(syscall.EPERM, "only root can give a file away, or change another's")
	}
	return s.setAccess(path, change)
}

func isListed(in *inode) bool {
	_, isCursor := in.node.(*cursorFile)
	return isCursor || slices.Contains([]string{"start", "end", "stats", ".errors"}, in.name)
}

// narrow stores the mode of mkdir -m, if it is stricter than the caller's umask.
func (s *Server) narrow(path string, request *fuse.MkdirIn) error {
	if 0o777&^request.Umask&^request.Mode == 0 {
		return nil
	}
	return s.setAccess(path, engine.Access{Mode: new(request.Mode & 0o777)})
}

func (s *Server) setAccess(path string, change engine.Access) error {
	defer s.layoutChanges.Add(1)
	return s.backend.SetAccess(path, change)
}
