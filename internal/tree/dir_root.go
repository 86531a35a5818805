package tree

import (
	"context"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// rootDir lists the topics.
type rootDir struct{ s *Server }

var _ interface {
	directory
	parent
} = (*rootDir)(nil)

func (*rootDir) mode() uint32 { return modeDir }

func (d *rootDir) stat(context.Context) (int64, time.Time, error) {
	return 0, d.s.store.Modified(), nil
}

func (d *rootDir) lookup(_ context.Context, name string, old node) (node, error) {
	switch name {
	case ".errors":
		return reuse(old, d.s.journal.snapshot()), nil
	case daemonName:
		return reuse(old, newDaemonFile(d.s)), nil
	}
	topic, err := d.s.backend.Topic(name)
	if err != nil {
		return nil, errNotFound
	}
	return reuse(old, topicDir{d.s, topic}), nil
}

func (d *rootDir) list(context.Context) ([]fuse.DirEntry, error) {
	entries := []fuse.DirEntry{fileEntry(".errors")}
	for _, topic := range d.s.backend.Topics() {
		entries = append(entries, dirEntry(topic))
	}
	return entries, nil
}

func (d *rootDir) mkdir(name string) error { return d.s.backend.CreateTopic(name) }
func (d *rootDir) rmdir(name string) error { return d.s.backend.RemoveTopic(name) }
