package tree

import (
	"context"
	"time"

	"topicfs/engine"
)

// rootDir lists the topics.
type rootDir struct{ t *Tree }

var _ parent = (*rootDir)(nil)

func (*rootDir) mode() uint32 { return modeDir }

func (d *rootDir) stat(context.Context) (int64, time.Time, error) {
	return 0, d.t.store.Modified(), nil
}

func (d *rootDir) lookup(_ context.Context, name string, old node) (node, error) {
	if name == daemonName {
		return reuse(old, newDaemonFile(d.t)), nil
	}
	topic, err := d.t.backend.Topic(name)
	if err != nil {
		return nil, errNotFound
	}
	return reuse(old, topicDir{d.t, topic}), nil
}

func (d *rootDir) list(context.Context) ([]DirEntry, error) {
	entries := []DirEntry{fileEntry(".errors")}
	for _, topic := range d.t.backend.Topics() {
		entries = append(entries, dirEntry(topic))
	}
	return entries, nil
}

// mkdir leaves the rights to its caller. Until they are set, the topic has nothing to show.
func (d *rootDir) mkdir(name string, _ engine.PartitionAccess) error {
	return d.t.backend.CreateTopic(name)
}

func (d *rootDir) rmdir(name string) error { return d.t.backend.RemoveTopic(name) }
