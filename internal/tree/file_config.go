package tree

import (
	"context"
	"errors"
	"maps"
	"slices"

	"topicfs/internal/backend"
	"topicfs/internal/settings"
	"topicfs/internal/stash"
)

// configFile shows a topic's settings, and changes them. Its own fields never change.
type configFile struct {
	textFile
	topic backend.Topic
}

var _ controlFile = (*configFile)(nil)

func newConfigFile(topic backend.Topic) (configFile, error) {
	config, err := topic.Config()
	return configFile{textFile{string(settings.Format(config)), topic.Modified(), modeReadWrite}, topic}, err
}

func (*configFile) ignoresTruncation() {}

func (f *configFile) open(Flags) (handle, error) {
	return &configHandle{textHandle: textHandle(f.content), topic: f.topic, edit: settings.Edit{Check: f.topic.CheckSetting}}, nil
}

// configHandle gathers changes that take effect together at the last close.
// close(2) returns before that, so each flush stages them on disk, where they take
// effect even if the daemon dies before the last close. OpenFile.mu guards it.
type configHandle struct {
	textHandle
	topic  backend.Topic
	edit   settings.Edit
	text   string // all that edit has taken
	staged map[string]string
	undo   []func() error
	err    error
}

func (h *configHandle) failure() error { return h.err }

func (h *configHandle) write(_ context.Context, w Write) (int, error) {
	if h.err == nil {
		h.err = h.edit.Write(w.Data)
	}
	if h.err != nil {
		return 0, h.refuse(w, h.err)
	}
	h.text += string(w.Data)
	return len(w.Data), nil
}

func (h *configHandle) refuse(_ Write, cause error) error {
	h.err = cause
	return errors.Join(h.err, h.stage(nil))
}

func (h *configHandle) carry(c *stash.Codec) {
	staged := len(h.staged) > 0
	c.String(&h.text)
	c.Bools(&staged)
	if carryError(c, &h.err); !c.Reading() {
		return
	}
	for i := range len(h.text) { // a byte at a time, so that no unfinished line is judged early
		_ = h.edit.Write([]byte{h.text[i]}) // it took the same before
	}
	if staged {
		_, _ = h.flush() // to get the way to undo that; h.err keeps any failure
	}
}

// stage saves changes to outlast the daemon. Given none, it undoes what was staged.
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
