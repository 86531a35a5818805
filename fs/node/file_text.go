package node

import (
	"topicfs/fs/access"
	"topicfs/fs/tree"
)

// textFile is a small read-only file that tells something about records: an offset, stats, or a key's value.
type textFile struct {
	text
	dir    recordsDir // It is nil if the directory was removed before a restart.
	listed bool
}

var (
	_ tree.File  = (*textFile)(nil)
	_ tree.Saver = (*textFile)(nil)
)

func (f *textFile) Traits() tree.Traits {
	return tree.Traits{Mode: modeReadOnly, Listed: f.listed, Transient: !f.listed}
}

func (f *textFile) Rights() access.Rights {
	if f.dir == nil { // Nobody can open the file any more, so only fstat shows these rights.
		return access.Rights{Bits: 0o444}
	}
	return f.dir.recordsRights().Only(modeReadOnly)
}

type savedTextFile struct {
	Text   text `cbor:"text,omitempty"`
	Listed bool `cbor:"listed,omitempty"`
}

func (f *textFile) Save() any { return savedTextFile{f.text, f.listed} }

func init() {
	tree.RegisterKind("text", func(s savedTextFile, parent tree.Node, _ string) (tree.Node, error) {
		// The file holds its own text, so whoever has it open can read on even if its directory is gone.
		dir, _ := parent.(recordsDir)
		return &textFile{s.Text, dir, s.Listed}, nil
	})
}
