package node

import (
	"topicfs/fs/access"
	"topicfs/fs/tree"
)

// textFile is a small read-only file that tells something about records: an offset, stats, or a key's value.
type textFile struct {
	text
	dir    recordsDir
	listed bool
}

var (
	_ tree.File  = (*textFile)(nil)
	_ tree.Saver = (*textFile)(nil)
)

func (f *textFile) Traits() tree.Traits {
	return tree.Traits{Mode: modeReadOnly, Listed: f.listed, Transient: !f.listed}
}

func (f *textFile) Rights() access.Rights { return f.dir.recordsRights().Only(modeReadOnly) }

type savedTextFile struct {
	Text   text `cbor:"text,omitempty"`
	Listed bool `cbor:"listed,omitempty"`
}

func (f *textFile) Save() any { return savedTextFile{f.text, f.listed} }

func init() {
	tree.RegisterKind("text", func(s savedTextFile, dir recordsDir, _ string) (tree.Node, error) {
		return &textFile{s.Text, dir, s.Listed}, nil
	})
}
