package tree

import (
	"errors"
	"maps"
	"slices"

	"topicfs/internal/backend"
	"topicfs/internal/settings"
)

// configFile shows a topic's settings, and changes them.
type configFile struct {
	snapshotFile
	topic backend.Topic
}

var _ interface {
	file
	truncatable
} = (*configFile)(nil)

func newConfigFile(topic backend.Topic) (configFile, error) {
	config, err := topic.Config()
	return configFile{snapshotFile{string(settings.Format(config)), topic.Modified(), modeReadWrite}, topic}, err
}

func (*configFile) ignoresTruncation() {}

func (f *configFile) open(openFlags) (handle, error) {
	return &configHandle{snapshotHandle: snapshotHandle(f.content), topic: f.topic, edit: settings.Edit{Check: f.topic.CheckSetting}}, nil
}

// configHandle gathers changes that take effect together at the last close.
// Nobody waits for that one, so each close before it saves them, to take effect
// should the daemon die first.
type configHandle struct {
	snapshotHandle
	topic  backend.Topic
	edit   settings.Edit
	staged map[string]string
	undo   []func() error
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
	if h.staged = changes; len(changes) > 0 {
		undo, err := h.topic.Stage(changes)
		if undo != nil {
			h.undo = append(h.undo, undo)
		}
		return err
	}
	var err error
	for _, undo := range slices.Backward(h.undo) {
		err = errors.Join(err, undo())
	}
	h.undo = nil
	return err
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
