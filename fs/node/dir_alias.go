package node

import (
	"context"
	"syscall"
	"time"

	"topicfs/fs/access"
	"topicfs/fs/tree"
)

// aliasDir is watch.AliasDir. It seems empty, because the tree itself answers the nudger's look-ups in it.
type aliasDir struct{ *mount }

var (
	_ tree.Lister = (*aliasDir)(nil)
	_ tree.Saver  = (*aliasDir)(nil)
)

func (*aliasDir) Traits() tree.Traits {
	return tree.Traits{Mode: syscall.S_IFDIR | 0o500, Cacheable: true}
}

func (d *aliasDir) Rights() access.Rights { return d.Policy.Own(0o755) }

func (d *aliasDir) Stat(context.Context, tree.Query) (int64, time.Time, error) { return d.statEmpty() }

func (*aliasDir) List(context.Context) ([]tree.DirEntry, error) { return nil, nil }

func (*aliasDir) Lookup(context.Context, access.User, string, tree.Node) (tree.Node, error) {
	return nil, tree.ErrNotFound
}

// savedAliasDir is needed, though it is empty, because only the nudger could look the name up again.
type savedAliasDir struct{}

func (*aliasDir) Save() any { return savedAliasDir{} }

func init() {
	tree.RegisterKind("aliases", func(_ savedAliasDir, root *rootDir, _ string) (tree.Node, error) {
		return &aliasDir{root.mount}, nil
	})
}
