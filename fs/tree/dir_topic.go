package tree

import (
	"context"
	"math"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"topicfs/engine"
	"topicfs/internal/backend"
	"topicfs/internal/data/format"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

// topicDir lists a topic's partitions. Its fields never change.
type topicDir struct {
	t     *Tree
	topic backend.Topic
}

var _ parent = (*topicDir)(nil)

func (*topicDir) mode() uint32 { return modeDir }

func (d *topicDir) stat(context.Context) (int64, time.Time, error) {
	return 0, d.topic.Modified(), nil
}

func parsePartition(name string) (int, error) {
	number, err := strconv.Atoi(name)
	if err != nil || number < 0 || number > math.MaxInt32 || strconv.Itoa(number) != name {
		return 0, fault.New(syscall.EINVAL, "%q is no partition; use a number from 0 to %d, with no leading zeros", name, math.MaxInt32)
	}
	return number, nil
}

func (d *topicDir) lookup(ctx context.Context, entry string, old node) (node, error) {
	switch base, _, _ := strings.Cut(entry, "."); {
	case entry == "config":
		config, err := newConfigFile(d.topic)
		return reuse(old, config), err
	case entry == keysName:
		return reuse(old, keysDir{topicRecords{t: d.t, topic: d.topic}}), nil
	case base == "log" || base == tableName || strings.HasPrefix(entry, "@"):
		return d.lookupRecords(ctx, entry, old)
	case strings.HasPrefix(entry, name.MemberPrefix):
		return d.lookupMember(entry[len(name.MemberPrefix):], old)
	}
	number, err := parsePartition(entry)
	if err != nil || !d.topic.HasPartition(number) {
		return nil, errNotFound
	}
	return reuse(old, partitionDir{d.t, d.topic, number, d.topic.Serial(number)}), nil
}

// newRecordsNode returns the node for log, an @ name or latest. It looks at no partition.
func newRecordsNode(entry string, records topicRecords) (node, error) {
	suffix, isTable := strings.CutPrefix(entry, tableName)
	if isTable && suffix != "" && (!slices.Contains(suffixes, suffix[1:]) || suffix[1:] == format.Batches.Name) {
		return nil, fault.New(syscall.ENOENT, "no file %q: latest takes a line format, such as .kv or .jsonl", entry)
	} else if isTable {
		return newTopicFile(records, entry, name.Name{Format: strings.TrimPrefix(suffix, ".")}), nil
	}
	n, err := name.Parse(entry, time.Now(), suffixes)
	if err == nil {
		err = checkTopicName(n)
	}
	if n.Follow {
		return &followFile{records.t, records, entry}, err
	}
	return newTopicFile(records, entry, n), err
}

func (d *topicDir) lookupRecords(ctx context.Context, entry string, old node) (node, error) {
	fresh, err := newRecordsNode(entry, d.t.recordsOfTopic(d.topic))
	switch f := fresh.(type) {
	case *followFile:
		return reuse(old, *f), err
	case *topicFile:
		if same, ok := old.(*topicFile); err == nil && ok && same.records == f.records && same.isCurrent(ctx, f.parsed) {
			return same, nil
		}
	}
	return fresh, err
}

func (d *topicDir) list(context.Context) ([]DirEntry, error) {
	entries := []DirEntry{fileEntry("config")}
	for _, number := range d.topic.Partitions() {
		entries = append(entries, dirEntry(strconv.Itoa(number)))
	}
	return entries, nil
}

func (d *topicDir) mkdir(name string, access engine.PartitionAccess) error {
	number, err := parsePartition(name)
	if err != nil {
		return err
	}
	defer d.t.layoutChanges.Add(1)
	return d.topic.CreatePartition(number, access)
}

func (d *topicDir) rmdir(name string) error {
	number, err := parsePartition(name)
	if err != nil {
		return err
	}
	defer d.t.layoutChanges.Add(1)
	return d.topic.RemovePartition(number)
}
