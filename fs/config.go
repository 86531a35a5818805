package fs

import (
	"errors"
	"maps"

	"topicfs/engine"
	"topicfs/internal/settings"
)

// configFile shows a topic's settings, and changes them.
type configFile struct {
	snapshotFile
	topic *engine.Topic
}

var _ interface {
	file
	truncatable
} = (*configFile)(nil)

func newConfigFile(topic *engine.Topic) configFile {
	return configFile{snapshotFile{string(settings.Format(topic.Config())), topic.Modified(), modeReadWrite}, topic}
}

func (*configFile) ignoresTruncation() {}

func (f *configFile) open(openFlags) (handle, error) {
	return &configHandle{snapshotHandle: snapshotHandle(f.content), topic: f.topic}, nil
}

// configHandle gathers changes that take effect together at the last close.
// Nobody waits for that one, so each close before it saves them, to take effect
// should the daemon die first.
type configHandle struct {
	snapshotHandle
	topic  *engine.Topic
	edit   settings.Edit
	staged map[string]string
	err    error
}

func (h *configHandle) failure() error { return h.err }

func (h *configHandle) write(_ request, p []byte, _ openFlags) (int, error) {
	if h.err == nil {
		h.err = h.edit.Write(p)
	}
	if h.err != nil {
		return 0, errors.Join(h.err, h.stage(nil))
	}
	return len(p), nil
}

func (h *configHandle) stage(changes map[string]string) error {
	if maps.Equal(changes, h.staged) {
		return nil
	}
	h.staged = changes
	return h.topic.Stage(changes)
}

func (h *configHandle) flush() (bool, error) {
	if h.err != nil {
		return false, h.err
	}
	changes, err := h.edit.Changes()
	if err != nil {
		return false, errors.Join(err, h.stage(nil))
	}
	h.err = h.stage(changes)
	return len(changes) > 0, h.err
}

func (h *configHandle) release() error {
	changes, err := h.edit.Changes()
	if h.err != nil || err != nil || len(changes) == 0 {
		return h.stage(nil)
	}
	return h.topic.Configure(changes)
}
