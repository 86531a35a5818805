package node

import (
	"syscall"

	"topicfs/fs/access"
	"topicfs/fs/tree"
)

const (
	errorsName   = ".errors"
	modePersonal = syscall.S_IFREG | 0o400
)

// errorsFile shows one user the lines of the journal that this user may see. The node belongs
// to the user who looked it up, and its mode keeps all others out.
type errorsFile struct {
	text
	rights access.Rights
}

var (
	_ tree.File  = (*errorsFile)(nil)
	_ tree.Saver = (*errorsFile)(nil)
)

func (m *mount) newErrorsFile(user access.User) errorsFile {
	lines, modified := m.Journal.Text(user.UID, m.Policy.SeesAll(user))
	return errorsFile{newText(lines, modified), m.personalRights(user)}
}

// personalRights returns the rights of a file that is made for one user. Root shares the mounting user's.
func (m *mount) personalRights(user access.User) access.Rights {
	if m.Policy.SeesAll(user) {
		return m.Policy.Own(0o400)
	}
	return access.Rights{UID: user.UID, GID: user.GID, Bits: 0o400}
}

func (*errorsFile) Traits() tree.Traits     { return tree.Traits{Mode: modePersonal, Listed: true} }
func (f *errorsFile) Rights() access.Rights { return f.rights }

type savedErrorsFile struct {
	Text   text          `cbor:"text,omitempty"`
	Rights access.Rights `cbor:"rights,omitempty"`
}

func (f *errorsFile) Save() any { return savedErrorsFile{f.text, f.rights} }

func init() {
	tree.RegisterKind("errors", func(s savedErrorsFile, _ *rootDir, _ string) (tree.Node, error) {
		return &errorsFile{s.Text, s.Rights}, nil
	})
}
