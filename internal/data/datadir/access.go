package datadir

import (
	"cmp"
	"encoding/json"
	"maps"
	"strings"
)

// Access is the owner, group and mode that a user has given to a name in the
// mount. A nil field was never set.
type Access struct {
	UID  *uint32 `json:"uid,omitempty"`
	GID  *uint32 `json:"gid,omitempty"`
	Mode *uint32 `json:"mode,omitempty"`
}

// AccessTable is the owners and modes of some paths. They are grouped by a path's first name, such as a partition's
// number, so that a change costs the same however many partitions there are. A group is replaced, and never changed.
type AccessTable map[string]map[string]Access

// AccessChange replaces one group of a table.
type AccessChange struct {
	Under string            `json:"under"`
	Paths map[string]Access `json:"paths"`
}

func firstName(path string) string {
	first, _, _ := strings.Cut(path, "/")
	return first
}

// Get returns what is kept for a path.
func (t AccessTable) Get(path string) Access { return t[firstName(path)][path] }

// GroupOf returns a change that leaves a path's group as it is, for Set to add to.
func (t AccessTable) GroupOf(path string) AccessChange {
	return AccessChange{Under: firstName(path), Paths: t[firstName(path)]}
}

// Set returns the change with those fields of a path that are set in given.
func (c AccessChange) Set(path string, given Access) AccessChange {
	old := c.Paths[path]
	paths := map[string]Access{}
	maps.Copy(paths, c.Paths)
	paths[path] = Access{UID: cmp.Or(given.UID, old.UID), GID: cmp.Or(given.GID, old.GID), Mode: cmp.Or(given.Mode, old.Mode)}
	return AccessChange{c.Under, paths}
}

// Apply makes a change in place.
func (t *AccessTable) Apply(c AccessChange) {
	if *t == nil {
		*t = AccessTable{}
	}
	(*t)[c.Under] = c.Paths
	if len(c.Paths) == 0 {
		delete(*t, c.Under)
	}
}

// With returns a changed copy.
func (t AccessTable) With(c AccessChange) AccessTable {
	changed := maps.Clone(t)
	changed.Apply(c)
	return changed
}

// MarshalJSON writes one object, with a member for each path.
func (t AccessTable) MarshalJSON() ([]byte, error) {
	all := map[string]Access{}
	for _, paths := range t {
		maps.Copy(all, paths)
	}
	return json.Marshal(all)
}

// UnmarshalJSON reads what MarshalJSON writes.
func (t *AccessTable) UnmarshalJSON(data []byte) error {
	var all map[string]Access
	err := json.Unmarshal(data, &all)
	for path, access := range all {
		t.Apply(t.GroupOf(path).Set(path, access))
	}
	return err
}
