package datadir

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"

	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/vfs"
)

// TopicFile is what a topic keeps on disk. The store keeps its defaults in one too.
type TopicFile struct {
	Settings map[string]string `json:"settings"`
	// Access is by path within the topic.
	Access AccessTable `json:"access,omitempty"`
	Origin string      `json:"origin,omitempty"`
	// FirstEpoch is above the leader epoch of every partition that has been removed.
	FirstEpoch int32 `json:"first_epoch,omitempty"`
}

// storedTopicFile is a TopicFile as it is encoded. Its Settings are safe for every release to act on. Written
// has the true ones, if they differ. An older release drops Written when it saves the file.
type storedTopicFile struct {
	topicFields
	Written map[string]string `json:"written,omitempty"`
}

// topicFields lacks TopicFile's methods, so that decoding it does not recurse.
type topicFields TopicFile

// UnmarshalJSON reads what Envelope writes.
func (f *TopicFile) UnmarshalJSON(data []byte) error {
	var stored storedTopicFile
	err := json.Unmarshal(data, &stored)
	*f = TopicFile(stored.topicFields)
	if stored.Written != nil {
		f.Settings = stored.Written
	}
	return err
}

// Envelope encodes the file.
func (f TopicFile) Envelope() []byte {
	stored := storedTopicFile{topicFields: topicFields(f)}
	if older := settings.ForRelease2(f.Settings); !maps.Equal(older, f.Settings) {
		stored.Settings = older
		stored.Written = f.Settings
	}
	return Envelope(stored, 0)
}

// ReadTopicFile reads a topic's file, with the envelopes of any changes of access that follow its own. The last
// may be torn, since a change counts only once it is synced. hasChanges says whether anything follows.
func ReadTopicFile(fsys vfs.FS, path string) (file TopicFile, hasChanges bool, _ error) {
	data, err := vfs.ReadFile(fsys, path)
	if err != nil {
		return file, false, err
	}
	changes, isSound := cutEnvelope(data, &file)
	_, hasHoles, err := ReadEnvelopes(bytes.NewReader(changes), file.Access.Apply)
	if !isSound || hasHoles {
		return TopicFile{}, false, fmt.Errorf("%s: %w", path, errGarbled)
	}
	return file, len(changes) > 0, err
}
