package node

import (
	"context"
	"errors"
	"maps"
	"slices"

	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/syntax/settings"
)

const configName = "config"

// configFile shows a topic's settings, and changes them.
type configFile struct {
	text
	topicRef
}

var (
	_ tree.File     = (*configFile)(nil)
	_ tree.Reopener = (*configFile)(nil)
	_ tree.Saver    = (*configFile)(nil)
	_ tree.Reader   = (*configHandle)(nil)
	_ tree.Failer   = (*configHandle)(nil)
	_ tree.Saver    = (*configHandle)(nil)
)

func (d *topicDir) lookupConfig(old tree.Node) (tree.Node, error) {
	config, err := d.topic.Config()
	if err != nil {
		return nil, err
	}
	return reuse(old, configFile{newText(string(settings.Format(config)), d.topic.Modified()), d.topicRef}), nil
}

func (f *configFile) Traits() tree.Traits {
	return tree.Traits{Mode: modeReadWrite, SetAccess: f.accessSetter(f.configPath()), IgnoresTruncation: true}
}

func (f *configFile) Rights() access.Rights { return f.Policy.File(f.configPath()) }

type savedConfigFile struct {
	Text text `cbor:"text,omitempty"`
}

func (f *configFile) Save() any { return savedConfigFile{f.text} }

func init() {
	tree.RegisterKind("config", func(s savedConfigFile, dir *topicDir, _ string) (tree.Node, error) {
		return &configFile{s.Text, dir.topicRef}, nil
	})
}

// configHandle gathers changes that take effect together at the last close. close(2) returns before that,
// so each Flush stages them on disk, where they take effect even if the daemon dies before the last close.
// On a cluster, staging applies them at once.
type configHandle struct {
	textHandle
	topicRef
	file *tree.OpenFile
	edit settings.Edit
	// written has every byte that edit has accepted.
	written string
	staged  map[string]string
	undo    []func() error
	err     error
}

func (f *configFile) Open(file *tree.OpenFile) (tree.Handle, error) { return f.newHandle(file), nil }

func (f *configFile) newHandle(file *tree.OpenFile) *configHandle {
	edit := settings.Edit{Check: f.topic.CheckSetting, Shown: f.Content}
	return &configHandle{textHandle: textHandle(f.Content), topicRef: f.topicRef, file: file, edit: edit}
}

type savedConfigHandle struct {
	Written  string           `cbor:"written,omitempty"`
	IsStaged bool             `cbor:"staged,omitempty"`
	Err      *tree.SavedError `cbor:"err,omitempty"`
}

func (h *configHandle) Save() any {
	return savedConfigHandle{h.written, len(h.staged) > 0, tree.SaveError(h.err)}
}

func (f *configFile) Reopen(file *tree.OpenFile, saved tree.Saved) (tree.Handle, error) {
	s, err := tree.StateOf[savedConfigHandle](saved)
	if err != nil {
		return nil, err
	}
	h := f.newHandle(file)
	h.written = s.Written
	h.err = s.Err.Restore()
	// The bytes are given one at a time, so that edit takes no unfinished line for a whole one.
	for i := range len(h.written) {
		_ = h.edit.Write([]byte{h.written[i]}) // It has accepted these bytes before.
	}
	if s.IsStaged {
		_, _ = h.Flush(tree.Close{}) // Staging again gives the way to undo it, and h.err keeps any failure.
	}
	return h, nil
}

func (h *configHandle) Err() error       { return h.err }
func (h *configHandle) Fail(cause error) { h.err = cause }

func (h *configHandle) Write(_ context.Context, w tree.Write) (int, error) {
	if h.err == nil {
		h.err = h.edit.Write(w.Data)
	}
	if h.err != nil {
		return 0, h.Refuse(w, h.err)
	}
	h.written += string(w.Data)
	return len(w.Data), nil
}

func (h *configHandle) Refuse(_ tree.Write, cause error) error {
	h.err = cause
	return errors.Join(cause, h.unstage())
}

// stage saves changes so that they outlast the daemon, in place of what was staged before.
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
// has applied it already. That happens when an editor writes the whole file back in pieces, and only the later
// pieces show that the first lines were not edited.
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
	h.staged = nil
	h.undo = nil
	return err
}

func (h *configHandle) Flush(c tree.Close) (bool, error) {
	if h.err != nil {
		return false, h.err
	}
	changes, lineErr := h.edit.Changes()
	if lineErr != nil { // The last line is wrong as it stands, but another writer may yet finish it.
		if err := h.unstage(); err != nil || !hasFinishedWriting(h.file, c) {
			return true, err
		}
		return true, lineErr
	}
	if h.Backend.IsRemote() && h.edit.EndsMidLine() {
		// The cluster must not act on retention.ms=1 if a "d" is still to come, so this is left to the last close.
		return true, nil
	}
	h.err = h.stage(changes)
	return len(changes) > 0, h.err
}

func (*configHandle) Closing() tree.Closing { return tree.CloseChanges }

func (h *configHandle) Release() error {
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
