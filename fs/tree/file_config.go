package tree

import (
	"context"
	"errors"
	"maps"
	"slices"

	"topicfs/internal/backend"
	"topicfs/internal/daemon/stash"
	"topicfs/internal/syntax/settings"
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
	edit := settings.Edit{Check: f.topic.CheckSetting, Shown: f.content}
	return &configHandle{textHandle: textHandle(f.content), topic: f.topic, edit: edit}, nil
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
	// isRemote means that staging applies the changes at once.
	isRemote bool
}

var _ piecewise = (*configHandle)(nil)

func (h *configHandle) attach(f *OpenFile) { h.isRemote = f.t.backend.IsRemote() }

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
	return errors.Join(h.err, h.unstage())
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

// stage saves changes to outlast the daemon, in place of what was staged before.
func (h *configHandle) stage(changes map[string]string) error {
	if maps.Equal(changes, h.staged) {
		return nil
	}
	if err := h.unstageUnlessAllIn(changes); err != nil {
		return err
	}
	h.staged = changes
	if len(changes) == 0 {
		return nil
	}
	undo, err := h.topic.Stage(changes)
	if undo != nil {
		h.undo = append(h.undo, undo)
	}
	return err
}

// unstageUnlessAllIn undoes the staging if a staged key is no longer among the changes, since a cluster
// has applied it already. That happens when the rest of a write-back shows that its first lines were not edited.
func (h *configHandle) unstageUnlessAllIn(changes map[string]string) error {
	for key := range h.staged {
		if _, stays := changes[key]; !stays {
			return h.unstage()
		}
	}
	return nil
}

func (h *configHandle) unstage() error {
	var err error
	for _, undo := range slices.Backward(h.undo) {
		err = errors.Join(err, undo())
	}
	h.staged, h.undo = nil, nil
	return err
}

func (h *configHandle) flush() (bool, error) {
	if h.err != nil {
		return false, h.err
	}
	changes, err := h.edit.Changes()
	if err != nil { // the last line may yet be finished, and verdict tells of it
		return true, h.unstage()
	}
	if h.isRemote && h.edit.EndsMidLine() {
		// The cluster must not act on retention.ms=1 if a "d" is still to come, so this is left to the last close.
		return true, nil
	}
	h.err = h.stage(changes)
	return len(changes) > 0, h.err
}

func (h *configHandle) verdict() error {
	_, err := h.edit.Changes()
	return err
}

func (h *configHandle) release() error {
	if h.err != nil {
		return h.unstage()
	}
	changes, err := h.edit.Changes()
	if err != nil || len(changes) == 0 {
		return errors.Join(err, h.unstage())
	}
	if err := h.unstageUnlessAllIn(changes); err != nil {
		return err
	}
	return h.topic.Configure(changes)
}
