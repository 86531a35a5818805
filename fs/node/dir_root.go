package node

import (
	"context"
	"strings"
	"time"

	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/fs/watch"
	"topicfs/internal/backend"
)

// rootDir lists the topics. Its @ names draw on them all.
type rootDir struct{ *mount }

var (
	_ tree.Lister     = (*rootDir)(nil)
	_ tree.DirMaker   = (*rootDir)(nil)
	_ tree.Aggregator = (*rootDir)(nil)
	_ selectingDir    = (*rootDir)(nil)
)

func (d *rootDir) Traits() tree.Traits   { return d.dirTraits("") }
func (d *rootDir) Rights() access.Rights { return d.Policy.Dir("") }

func (d *rootDir) Stat(context.Context, tree.Query) (int64, time.Time, error) {
	return 0, d.Store.Modified(), nil
}

func (d *rootDir) recordsFor(reader access.Identity) severalRecords {
	return severalRecords{d.mount, backend.AllTopics, reader}
}

func (d *rootDir) Lookup(ctx context.Context, user access.User, name string, old tree.Node) (tree.Node, error) {
	switch {
	case name == errorsName:
		return reuse(old, d.newErrorsFile(user)), nil
	case name == ".metrics":
		return d.lookupMetrics(ctx, user, old)
	case name == ".daemon":
		return reuse(old, d.newDaemonFile()), nil
	case name == watch.AliasDir && d.watchers.IsNudger(user.Thread):
		return reuse(old, aliasDir{d.mount}), nil
	case strings.HasPrefix(name, "@"):
		return lookupSeveral(ctx, d.recordsFor(user.Identity()), name, old)
	case strings.Contains(name, ","):
		return d.lookupSeveralDir(name, old)
	}
	topic, err := d.Backend.Topic(name)
	if err != nil {
		return nil, tree.ErrNotFound
	}
	return reuse(old, topicDir{topicRef{d.mount, topic}}), nil
}

func (d *rootDir) List(context.Context) ([]tree.DirEntry, error) {
	entries := []tree.DirEntry{fileEntry(errorsName)}
	for _, topic := range d.Backend.Topics() {
		entries = append(entries, dirEntry(topic))
	}
	return entries, nil
}

// DependsOn makes the files whose names start with a dot or @ wait for every close, since they describe the whole mount.
func (*rootDir) DependsOn(name string) (string, bool) {
	return "", strings.HasPrefix(name, ".") || strings.HasPrefix(name, "@")
}

// Mkdir sets a topic's rights only after making it. Until then the topic is empty, so it has nothing to hide.
func (d *rootDir) Mkdir(name string, how access.Mkdir, isRepeat bool) error {
	return d.mkdir(name, d.Policy.NewTopic(how), isRepeat, func() error { return d.Backend.CreateTopic(name) })
}

func (d *rootDir) Rmdir(name string) error {
	if topic, err := d.Backend.Topic(name); err == nil && (topicRef{d.mount, topic}).mayDrop(wholeTopic) {
		return d.Backend.DropTopic(topic)
	}
	return d.Backend.RemoveTopic(name)
}
