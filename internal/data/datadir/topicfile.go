package datadir

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"topicfs/internal/syntax/settings"
)

// Access is the owner, group and mode that a user has given to a name in the
// mount. A nil field was never set.
type Access struct {
	UID  *uint32 `json:"uid,omitempty"`
	GID  *uint32 `json:"gid,omitempty"`
	Mode *uint32 `json:"mode,omitempty"`
}

// AccessTable is the owners and modes of some paths, in order of path. A change makes a
// new table, so one can be shared freely. Entries keep their JSON, since each change saves
// the whole table, and chown -R of many partitions would otherwise encode them again and again.
type AccessTable []*accessEntry

type accessEntry struct {
	path    string
	access  Access
	encoded []byte // as a member of a JSON object
}

func newAccessEntry(path string, access Access) *accessEntry {
	object, _ := json.Marshal(map[string]Access{path: access}) // It cannot fail for these types.
	return &accessEntry{path, access, object[1 : len(object)-1]}
}

func (t AccessTable) search(path string) (int, bool) {
	return slices.BinarySearchFunc(t, path, func(e *accessEntry, path string) int { return strings.Compare(e.path, path) })
}

// Get returns what is kept for a path.
func (t AccessTable) Get(path string) Access {
	if i, found := t.search(path); found {
		return t[i].access
	}
	return Access{}
}

// With returns the table with the fields that are set in change.
func (t AccessTable) With(path string, change Access) AccessTable {
	old := t.Get(path)
	entry := newAccessEntry(path, Access{UID: cmp.Or(change.UID, old.UID), GID: cmp.Or(change.GID, old.GID), Mode: cmp.Or(change.Mode, old.Mode)})
	before, found := t.search(path)
	after := before
	if found {
		after++
	}
	return slices.Concat(t[:before], AccessTable{entry}, t[after:])
}

// WithoutPartition returns the table without the entries of a partition's directory and its files.
func (t AccessTable) WithoutPartition(number string) AccessTable {
	from, _ := t.search(number)
	to, _ := t.search(number + "0") // "/" sorts just before "0", so this is the first path after the directory's own.
	if from == to {
		return t
	}
	return slices.Concat(t[:from], t[to:])
}

func (t AccessTable) appendJSON(dst []byte) []byte {
	size := 64 // This leaves room for what the caller adds.
	for _, e := range t {
		size += len(e.encoded) + 1
	}
	dst = append(slices.Grow(dst, size), '{')
	for i, e := range t {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = append(dst, e.encoded...)
	}
	return append(dst, '}')
}

// UnmarshalJSON reads what appendJSON writes.
func (t *AccessTable) UnmarshalJSON(data []byte) error {
	var all map[string]Access
	err := json.Unmarshal(data, &all)
	for _, path := range slices.Sorted(maps.Keys(all)) {
		*t = append(*t, newAccessEntry(path, all[path]))
	}
	return err
}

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

// Envelope encodes the file. Access is added by hand, as its entries are encoded already.
func (f TopicFile) Envelope() []byte {
	access := f.Access
	f.Access = nil
	stored := storedTopicFile{topicFields: topicFields(f)}
	if older := settings.ForRelease2(f.Settings); !maps.Equal(older, f.Settings) {
		stored.Settings = older
		stored.Written = f.Settings
	}
	body, _ := json.Marshal(stored) // It cannot fail for these types.
	if len(access) > 0 {
		body = append(body[:len(body)-1], `,"access":`...)
		body = append(access.appendJSON(body), '}')
	}
	return append(body, checksumLine(body)...)
}
