package node

import (
	"cmp"
	"errors"
	"log/slog"
	"maps"
	"path"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"topicfs/engine"
	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/fs/watch"
	"topicfs/internal/backend"
	"topicfs/internal/data/datadir"
	"topicfs/internal/monitor"
	"topicfs/internal/sys/handover"
)

// Options is what the files of a mount need. Every field is required.
type Options struct {
	Store    *engine.Store
	Backend  backend.Backend
	Policy   *access.Policy
	Journal  *monitor.Journal
	Metrics  *monitor.Metrics
	Logger   *slog.Logger
	Handover handover.Store
	Daemon   Daemon
	Nudger   watch.Nudger
	// Notify wakes a poller. See tree.OpenFile.Poll.
	Notify func(poller uint64)
}

// NewTree returns the files of a mount.
func NewTree(opts Options) *tree.Tree {
	m := &mount{
		Options:   opts,
		commons:   cmp.Or(opts.Backend.Commons(), new(backend.Commons)),
		watchers:  watch.New(opts.Nudger, opts.Handover),
		followers: newFollowers(opts.Handover),
		started:   time.Now(),
	}
	m.commons.SiblingsAccess = opts.Policy.LikeSiblings
	opts.Store.OnGrowth(m.watchers.Grew)
	return tree.New(tree.Services{
		Store:    opts.Store,
		Backend:  opts.Backend,
		Commons:  m.commons,
		Policy:   opts.Policy,
		Journal:  opts.Journal,
		Logger:   opts.Logger,
		Handover: opts.Handover,
		Watchers: m.watchers,
		Notify:   opts.Notify,
	}, &rootDir{m})
}

// mount is what all the nodes of one tree share.
type mount struct {
	Options
	commons   *backend.Commons
	watchers  *watch.Watchers
	followers *followers
	started   time.Time

	// topics maps a topic's name to its *topicState.
	topics sync.Map
	// layoutChanges counts the changes to partitions, owners and modes, each of which makes every layout out of date.
	layoutChanges atomic.Int64
	// cursorsChanged maps TOPIC/N to the time when a cursor was last made or removed there.
	cursorsChanged sync.Map
	// severalDirs counts the entries that have been made for names such as A,B.
	severalDirs atomic.Int64
	newTopics   topicSearch
	// rmdirPermits maps each open *ctlHandle that was told allow-rmdir to its *ctlFile.
	rmdirPermits sync.Map
	// transactions maps a transactionKey to the open *transaction of that name.
	transactions sync.Map
}

// These are the modes of nodes, before the owner's umask or a chmod takes bits away.
const (
	modeDir       = syscall.S_IFDIR | 0o777
	modeReadWrite = syscall.S_IFREG | 0o666
	modeReadOnly  = syscall.S_IFREG | 0o444
	modeWriteOnly = syscall.S_IFREG | 0o222
)

// reuse returns old if it equals fresh, so that a name keeps its node while nothing changes.
func reuse[T comparable, P interface {
	*T
	tree.Node
}](old tree.Node, fresh T) tree.Node {
	if same, ok := old.(P); ok && *same == fresh {
		return same
	}
	return P(new(fresh))
}

func fileEntry(name string) tree.DirEntry { return tree.DirEntry{Name: name, Mode: syscall.S_IFREG} }
func dirEntry(name string) tree.DirEntry  { return tree.DirEntry{Name: name, Mode: syscall.S_IFDIR} }

// statEmpty is the Stat of a file that has no content of its own.
func (m *mount) statEmpty() (int64, time.Time, error) { return 0, m.started, nil }

// dirTraits returns the traits of a directory that has an owner and a mode of its own.
func (m *mount) dirTraits(path string) tree.Traits {
	return tree.Traits{Mode: modeDir, SetAccess: m.accessSetter(path), Cacheable: true}
}

func (m *mount) accessSetter(path string) func(datadir.Access) error {
	return func(change datadir.Access) error {
		defer m.layoutChanges.Add(1)
		return m.Backend.SetAccess(path, change)
	}
}

// mkdir calls create, and then stores whichever of the new directory's rights that has not.
func (m *mount) mkdir(dir string, rights engine.PartitionAccess, isRepeat bool, create func() error) error {
	err := create()
	// Only an earlier process can have made it, because the kernel has had its parent locked since it found the name free.
	madeBefore := isRepeat && errors.Is(err, syscall.EEXIST)
	if err != nil && !madeBefore {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(rights)) {
		inner := path.Join(dir, name)
		if reflect.DeepEqual(m.Store.Access(inner), rights[name]) {
			continue
		}
		if err := m.accessSetter(inner)(rights[name]); err != nil {
			return err
		}
	}
	return nil
}
