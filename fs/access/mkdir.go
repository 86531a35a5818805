package access

import (
	"path"
	"slices"
	"strconv"
	"syscall"

	"topicfs/engine"
	"topicfs/internal/data/datadir"
)

// These are the names that have rights of their own in a topic and in a partition, with their
// modes before the umask. "" is the directory itself.
var (
	topicModes     = map[string]uint32{"": 0o777, "config": 0o666}
	partitionModes = map[string]uint32{"": 0o777, "log": 0o666, "cursors": 0o777}
)

// Mkdir says who makes a directory, and with which mode.
type Mkdir struct {
	User        User
	Mode, Umask uint32
}

// NewTopic returns the rights to store for a topic that mkdir makes.
func (p *Policy) NewTopic(m Mkdir) engine.PartitionAccess { return p.newDir(m, topicModes) }

// NewPartition returns the rights to store for a partition that mkdir makes.
func (p *Policy) NewPartition(m Mkdir) engine.PartitionAccess { return p.newDir(m, partitionModes) }

// newDir gives a directory that another user makes to that user, with the names in it. For root and the
// mounting user it stores only the mode of mkdir -m, and only if that is stricter than their umask.
func (p *Policy) newDir(m Mkdir, modes map[string]uint32) engine.PartitionAccess {
	if p.SeesAll(m.User) {
		if 0o777&^m.Umask&^m.Mode == 0 {
			return nil
		}
		return engine.PartitionAccess{"": {Mode: new(m.Mode & 0o777)}}
	}
	access := engine.PartitionAccess{}
	for name, bits := range modes {
		if name == "" {
			bits &= m.Mode
		}
		access[name] = datadir.Access{UID: &m.User.UID, GID: &m.User.GID, Mode: new(bits &^ m.Umask)}
	}
	return access
}

// FirstLog returns the rights of the log of a topic that has no partition. Appending to it makes one, so it is
// writable for those who could mkdir that. A directory that all may list does not mean that all may read
// its records, so reading is also limited by the mount's umask.
func (p *Policy) FirstLog(topic string) Rights {
	r := p.Dir(topic)
	mayEnter := (r.Bits & 0o111) * 0o6
	return r.Only(mayEnter &^ (p.Umask & 0o044))
}

// FirstPartition returns the rights to store for the partition that an append makes. They come from the topic and
// not from the writer, so writers who race all get what FirstLog showed them.
func (p *Policy) FirstPartition(topic string) engine.PartitionAccess {
	dir := p.Store.Access(topic)
	if dir == (datadir.Access{}) {
		return nil
	}
	log := dir
	if dir.Mode != nil {
		log.Mode = new(p.FirstLog(topic).Bits)
	}
	return engine.PartitionAccess{"": dir, "log": log, "cursors": dir}
}

// LikeSiblings returns the rights to store for a partition that a Kafka client adds: those that the topic's other
// partitions have in common. It leaves out what none of them has had changed, which must go on following the mounting
// user and the umask. What has been changed is stored even if it equals today's default, since the next mount's may differ.
func (p *Policy) LikeSiblings(topic string, siblings []int) engine.PartitionAccess {
	if len(siblings) == 0 {
		return nil
	}
	access := engine.PartitionAccess{}
	for name, mode := range partitionModes {
		var all []Rights
		var hasUID, hasGID, hasMode bool
		for _, number := range siblings {
			sibling := path.Join(topic, strconv.Itoa(number), name)
			all = append(all, p.stored(sibling, mode))
			changed := p.Store.Access(sibling)
			hasUID = hasUID || changed.UID != nil
			hasGID = hasGID || changed.GID != nil
			hasMode = hasMode || changed.Mode != nil
		}
		common := p.narrowest(all)
		var given datadir.Access
		if hasUID {
			given.UID = &common.UID
		}
		if hasGID {
			given.GID = &common.GID
		}
		if hasMode || groupsDiffer(all) {
			given.Mode = &common.Bits
		}
		if hasUID || hasGID || hasMode {
			access[name] = given
		}
	}
	return access
}

// narrowest returns rights that keep out everyone who is kept out by any of those given. Where their owners
// or their groups differ, it uses the mounting user's.
func (p *Policy) narrowest(all []Rights) Rights {
	common := all[0]
	for _, r := range all[1:] {
		sticky := (common.Bits | r.Bits) & syscall.S_ISVTX
		common.Bits = common.Bits&r.Bits | sticky
	}
	if slices.ContainsFunc(all, func(r Rights) bool { return r.UID != all[0].UID }) {
		common.UID = p.UID
	}
	if groupsDiffer(all) {
		// A member of one group counts among "others" for another, so both classes get only what both had.
		both := (common.Bits >> 3) & common.Bits & 0o7
		common.GID = p.GID
		common.Bits = common.Bits&^0o077 | both<<3 | both
	}
	return common
}

func groupsDiffer(all []Rights) bool {
	return slices.ContainsFunc(all, func(r Rights) bool { return r.GID != all[0].GID })
}
