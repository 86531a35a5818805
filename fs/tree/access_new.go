package tree

import (
	"maps"
	"path"
	"reflect"
	"slices"
	"strconv"
	"syscall"

	"topicfs/engine"
	"topicfs/internal/data/datadir"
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
		access[name] = datadir.Access{UID: &caller.UID, GID: &caller.GID, Mode: new(bits &^ umask)}
	}
	return access
}

// siblingsAccess gives a new partition the rights that a topic's other partitions have in common. It leaves
// out what is the default, since that must go on following the mounting user and the umask.
func (t *Tree) siblingsAccess(topic string, siblings []int) engine.PartitionAccess {
	if len(siblings) == 0 {
		return nil
	}
	access := engine.PartitionAccess{}
	for name, mode := range partitionModes {
		var all []rights
		for _, number := range siblings {
			all = append(all, t.stored(path.Join(topic, strconv.Itoa(number), name), mode))
		}
		common := t.narrowest(all)
		if common != (rights{t.owner, mode &^ t.umask}) {
			access[name] = datadir.Access{UID: &common.uid, GID: &common.gid, Mode: &common.bits}
		}
	}
	return access
}

// narrowest returns rights that let in nobody whom one of all keeps out. Where the owners or the groups
// differ, it gives the mounting user's.
func (t *Tree) narrowest(all []rights) rights {
	common := all[0]
	for _, r := range all[1:] {
		sticky := (common.bits | r.bits) & syscall.S_ISVTX
		common.bits = common.bits&r.bits | sticky
	}
	if slices.ContainsFunc(all, func(r rights) bool { return r.uid != all[0].uid }) {
		common.uid = t.owner.uid
	}
	if slices.ContainsFunc(all, func(r rights) bool { return r.gid != all[0].gid }) {
		// A member of one group is among the others for another, so each class gets what both had.
		both := (common.bits >> 3) & common.bits & 0o7
		common.gid = t.owner.gid
		common.bits = common.bits&^0o077 | both<<3 | both
	}
	return common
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
