package tree

import (
	"context"
	"math"
	"strconv"
	"strings"
	"syscall"
	"time"

	"topicfs/internal/backend"
	"topicfs/internal/fault"
	"topicfs/internal/format"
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

func (d *topicDir) lookup(_ context.Context, name string, old node) (node, error) {
	if name == "config" {
		config, err := newConfigFile(d.topic)
		return reuse(old, config), err
	}
	if suffix, ok := strings.CutPrefix(name, "log."); ok {
		if f := format.Named(suffix); f != nil && f.Parse != nil {
			return reuse(old, routeFile{d.t, d.topic, f}), nil
		}
	}
	number, err := parsePartition(name)
	if err != nil || !d.topic.HasPartition(number) {
		return nil, errNotFound
	}
	return reuse(old, partitionDir{d.t, d.topic, number}), nil
}

func (d *topicDir) list(context.Context) ([]DirEntry, error) {
	entries := []DirEntry{fileEntry("config")}
	for _, number := range d.topic.Partitions() {
		entries = append(entries, dirEntry(strconv.Itoa(number)))
	}
	return entries, nil
}

func (d *topicDir) mkdir(name string) error {
	number, err := parsePartition(name)
	if err != nil {
		return err
	}
	defer d.t.layoutChanges.Add(1)
	return d.topic.CreatePartition(number)
}

func (d *topicDir) rmdir(name string) error {
	number, err := parsePartition(name)
	if err != nil {
		return err
	}
	defer d.t.layoutChanges.Add(1)
	return d.topic.RemovePartition(number)
}
