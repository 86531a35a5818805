package node

import (
	"context"
	"strings"
	"syscall"
	"time"

	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/sys/fault"
)

// severalDir is A,B: an unlisted directory that has only the @ names of those topics.
type severalDir struct {
	*mount
	selection selection
}

var (
	_ tree.Lister     = (*severalDir)(nil)
	_ tree.Aggregator = (*severalDir)(nil)
	_ tree.Saver      = (*severalDir)(nil)
	_ selectingDir    = (*severalDir)(nil)
)

func (m *mount) lookupSeveralDir(entry string, old tree.Node) (tree.Node, error) {
	s, err := parseSelection(entry)
	if err == nil {
		_, err = m.topicsOf(s)
	}
	if err != nil {
		return nil, err
	}
	return reuse(old, severalDir{m, s}), nil
}

// Traits lets the kernel keep the first of these endless names. A directory that it has been made to forget
// can lose its path, even while a shell is in it.
func (d *severalDir) Traits() tree.Traits {
	const mostKept = 1000
	return tree.Traits{Mode: syscall.S_IFDIR | 0o555, Transient: d.severalDirs.Add(1) > mostKept}
}

// Rights lets everyone in, since the names inside check the logs' own rights.
func (d *severalDir) Rights() access.Rights { return d.Policy.Own(0o555) }

func (d *severalDir) Stat(context.Context, tree.Query) (int64, time.Time, error) {
	return d.statEmpty()
}

func (*severalDir) List(context.Context) ([]tree.DirEntry, error) { return nil, nil }

func (d *severalDir) recordsFor(reader access.Identity) severalRecords {
	return severalRecords{d.mount, d.selection, reader}
}

func (d *severalDir) Lookup(ctx context.Context, user access.User, entry string, old tree.Node) (tree.Node, error) {
	switch base, _, _ := strings.Cut(entry, "."); {
	case strings.HasPrefix(entry, "@"):
		return lookupSeveral(ctx, d.recordsFor(user.Identity()), entry, old)
	case base == "log":
		return nil, fault.New(syscall.ENOENT, "several topics have only @ names, which are for reading; use @start%s", entry[len(base):])
	}
	return nil, tree.ErrNotFound
}

// DependsOn makes the names wait for every close, since only the root has all of their topics below it.
func (*severalDir) DependsOn(string) (string, bool) { return "", true }

// savedSeveralDir is needed, though it is empty, because looking the name up again could wait for a cluster.
type savedSeveralDir struct{}

func (*severalDir) Save() any { return savedSeveralDir{} }

func init() {
	tree.RegisterKind("several", func(_ savedSeveralDir, root *rootDir, entry string) (tree.Node, error) {
		s, err := parseSelection(entry)
		return &severalDir{root.mount, s}, err
	})
}
