package datadir

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"

	"topicfs/internal/sys/vfs"
)

// TopicID is what Kafka's clients know a topic by. A topic that is deleted and made again has another.
type TopicID [16]byte

// String spells the id as Kafka does.
func (id TopicID) String() string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// NewTopicID returns a random id. Like Kafka's, it never starts with a dash, which tools would take for a flag.
func NewTopicID() (id TopicID) {
	for id == (TopicID{}) || strings.HasPrefix(id.String(), "-") {
		_, _ = rand.Read(id[:]) // It never fails.
	}
	return id
}

// TopicIDOfName returns an id that is always the same for a name. It is for a topic whose id cannot be saved.
func TopicIDOfName(name string) TopicID {
	sum := sha256.Sum256([]byte(name))
	return TopicID(sum[:len(TopicID{})])
}

// ReadTopicID returns the id in a partition's MetadataFile. found is false if the file is missing or garbled.
func ReadTopicID(fsys vfs.FS, path string) (id TopicID, found bool, err error) {
	data, err := vfs.ReadFile(fsys, path)
	if IsLost(err) {
		return id, false, nil
	}
	if err != nil {
		return id, false, err
	}
	words := strings.Fields(string(data))
	if len(words) != 4 || strings.Join(words[:3], " ") != "version: 0 topic_id:" {
		return id, false, nil
	}
	bytes, notBase64 := base64.RawURLEncoding.DecodeString(words[3])
	if notBase64 != nil || len(bytes) != len(id) {
		return id, false, nil
	}
	return TopicID(bytes), TopicID(bytes) != TopicID{}, nil
}

// FormatTopicID returns the content of a MetadataFile.
func FormatTopicID(id TopicID) []byte { return fmt.Appendf(nil, "version: 0\ntopic_id: %s", id) }
