package tree

import (
	"maps"
	"path"
	"reflect"
	"slices"

	"topicfs/engine"
)

// These are the names that have rights of their own in a new topic and in a new partition, with their
// modes before the umask. "" is the directory itself.
var (
	topicModes     = map[string]uint32{"": 0o777, "config": 0o666}
	partitionModes = map[string]uint32{"": 0o777, "log": 0o666, "cursors": 0o777}
)

// accessForMkdir gives what another user makes in dir to that user, with the names in it. For the
// mounting user and root it has only the mode of mkdir -m, if that is stricter than the umask.
func (t *Tree) accessForMkdir(caller Caller, dir *Entry, mode, umask uint32) engine.PartitionAccess {
	if t.seesAll(caller) {
		if 0o777&^umask&^mode == 0 {
			return nil
		}
		return engine.PartitionAccess{"": {Mode: new(mode & 0o777)}}
	}
	modes := partitionModes
	if dir == t.root {
		modes = topicModes
	}
	access := engine.PartitionAccess{}
	for name, bits := range modes {
		if name == "" {
			bits &= mode
		}
		access[name] = engine.Access{UID: &caller.UID, GID: &caller.GID, Mode: new(bits &^ umask)}
	}
	return access
}

// ensureAccess stores the rights that a new directory was not made with.
func (t *Tree) ensureAccess(dir string, access engine.PartitionAccess) error {
	for _, name := range slices.Sorted(maps.Keys(access)) {
		inner := path.Join(dir, name)
		if reflect.DeepEqual(t.store.Access(inner), access[name]) {
			continue
		}
		if err := t.setAccess(inner, access[name]); err != nil {
			return err
		}
	}
	return nil
}
