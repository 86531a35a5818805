package node

import (
	"context"
	"math"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

// topicDir lists a topic's config and its partitions.
type topicDir struct{ topicRef }

var (
	_ tree.Lister        = (*topicDir)(nil)
	_ tree.DirMaker      = (*topicDir)(nil)
	_ tree.Aggregator    = (*topicDir)(nil)
	_ tree.UnlinkAdviser = (*topicDir)(nil)
	_ tree.Saver         = (*topicDir)(nil)
)

func (d *topicDir) Traits() tree.Traits   { return d.dirTraits(d.topic.Name()) }
func (d *topicDir) Rights() access.Rights { return d.Policy.Dir(d.topic.Name()) }

func (d *topicDir) Stat(context.Context, tree.Query) (int64, time.Time, error) {
	return 0, d.topic.Modified(), nil
}

type savedTopicDir struct {
	Origin string `cbor:"origin,omitempty"`
}

func (d *topicDir) Save() any { return savedTopicDir{d.topic.Origin()} }

func init() {
	tree.RegisterKind("topic", func(s savedTopicDir, root *rootDir, name string) (tree.Node, error) {
		topic, err := root.Backend.Topic(name)
		if err != nil || topic.Origin() != s.Origin {
			return nil, tree.ErrGone
		}
		return &topicDir{topicRef{root.mount, topic}}, nil
	})
}

func parsePartition(name string) (int, error) {
	number, err := strconv.Atoi(name)
	if err != nil || number < 0 || number > math.MaxInt32 || strconv.Itoa(number) != name {
		return 0, fault.New(syscall.EINVAL, "%q is no partition; use a number from 0 to %d, with no leading zeros", name, math.MaxInt32)
	}
	return number, nil
}

func (d *topicDir) Lookup(ctx context.Context, user access.User, entry string, old tree.Node) (tree.Node, error) {
	// Even without an open, the sizes of these names would tell each record's length and time.
	tellsOfRecords := strings.HasPrefix(entry, "@") || strings.HasPrefix(entry, latestName)
	if tellsOfRecords && !d.Policy.Allows(user, d.layout().rights, unix.R_OK) {
		return nil, fault.New(syscall.EACCES, "it is only for those who may read the log of every partition")
	}
	switch base, _, _ := strings.Cut(entry, "."); {
	case entry == configName:
		return d.lookupConfig(old)
	case entry == "ctl":
		return reuse(old, ctlFile{topicRef: d.topicRef}), nil
	case entry == "cursors":
		return reuse(old, topicCursorsDir{d.topicRef}), nil
	case entry == name.Changes && !d.Backend.IsRemote():
		return reuse(old, changesFile{d.records()}), nil
	case entry == "keys":
		return reuse(old, keysDir{d.topicRef}), nil
	case base == "log" || base == latestName || strings.HasPrefix(entry, "@"):
		return d.lookupRecords(ctx, entry, old)
	case strings.HasPrefix(entry, name.WithinPrefix):
		return d.lookupWithin(entry, old)
	case strings.HasPrefix(entry, name.MemberPrefix):
		return d.lookupMember(entry[len(name.MemberPrefix):], old)
	}
	number, err := parsePartition(entry)
	if err != nil || !d.topic.HasPartition(number) {
		return nil, tree.ErrNotFound
	}
	return reuse(old, d.newPartitionDir(number)), nil
}

func (d *topicDir) lookupRecords(ctx context.Context, entry string, old tree.Node) (tree.Node, error) {
	parsed, err := parseTopicName(entry)
	if err != nil {
		return nil, err
	}
	records := d.records()
	if parsed.Follow {
		return reuse(old, topicFollowFile{records, entry}), nil
	}
	fresh := newTopicFile(records, entry, parsed)
	if same, ok := old.(*topicFile); ok && same.records == records && same.isCurrent(ctx, parsed) {
		return same, nil
	}
	return fresh, nil
}

func (d *topicDir) List(context.Context) ([]tree.DirEntry, error) {
	entries := []tree.DirEntry{fileEntry(configName)}
	for _, number := range d.topic.Partitions() {
		entries = append(entries, dirEntry(strconv.Itoa(number)))
	}
	return entries, nil
}

// DependsOn implements tree.Aggregator. Names such as log and keys show records of every partition, so using
// one waits for the pending closes in the whole topic. config and the partitions' directories do not.
func (d *topicDir) DependsOn(name string) (string, bool) {
	_, err := parsePartition(name)
	return d.topic.Name(), err != nil && name != configName
}

func (d *topicDir) Mkdir(name string, how access.Mkdir, isRepeat bool) error {
	number, err := parsePartition(name)
	if err != nil {
		return err
	}
	rights := d.Policy.NewPartition(how)
	return d.mkdir(d.partitionPath(number), rights, isRepeat, func() error {
		defer d.layoutChanges.Add(1)
		return d.topic.CreatePartition(number, rights)
	})
}

func (d *topicDir) Rmdir(name string) error {
	number, err := parsePartition(name)
	if err != nil {
		return err
	}
	defer d.layoutChanges.Add(1)
	if d.mayDrop(number) {
		return d.topic.DropPartition(number)
	}
	return d.topic.RemovePartition(number)
}

func (*topicDir) UnlinkAdvice(name string) string {
	if name == configName {
		return "writing KEY= to it gives a setting its default"
	}
	return ""
}
