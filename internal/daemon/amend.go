package daemon

import (
	"fmt"
	"path/filepath"

	"topicfs/internal/daemon/keeper"
	"topicfs/internal/data/datadir"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/vfs"
)

// Amend takes the argument that Reload writes after the reload command in .daemon.
func (h *host) Amend(word string, listener int) (amendment keeper.Amendment, err error) {
	change, err := decodeChange(word)
	if err != nil {
		return amendment, err
	}
	next, err := h.changedBy(change)
	if err != nil {
		return amendment, err
	}
	// A worker saves the new defaults as it starts. If it fails after that, the next one puts the old ones back.
	previous := *h.Config
	previous.Defaults, err = h.savedDefaults(next.Defaults)
	if err != nil {
		return amendment, fmt.Errorf("cannot read the saved defaults, which --set would change: %w", err)
	}
	amendment.Listener, err = next.listenInPlaceOf(previous.Listen, listener)
	if err != nil {
		return amendment, err
	}
	h.IsConnectionNew = differs("brokers", &previous, next) || differs("client-config", &previous, next)
	h.Config = next
	amendment.End = func(isKept bool) {
		h.IsConnectionNew = false
		if !isKept {
			h.Config = &previous
		}
	}
	return amendment, nil
}

// savedDefaults returns the values that the keys of changes have on the disk, with "" for one that has none.
func (c *Config) savedDefaults(changes map[string]string) (map[string]string, error) {
	if len(changes) == 0 {
		return nil, nil
	}
	var file datadir.TopicFile
	err := datadir.ReadEnvelope(vfs.OS{}, filepath.Join(c.DataDir, datadir.DefaultsFile), &file)
	if err != nil {
		return nil, err
	}
	saved := map[string]string{}
	for key := range changes {
		// No worker would start with a value that fails this check.
		saved[key], err = settings.CheckDefault(key, file.Settings[key])
		if err != nil {
			return nil, err
		}
	}
	return saved, nil
}
