// Package access works out who owns a path of the mount, and who may use it.
//
// Only directories, a partition's log and a topic's config have an owner and a mode of their own, which the
// store keeps. Until chown or chmod changes them, they follow the mounting user and that user's umask. Every
// other file derives its rights from one of those; each kind in package node says from which.
package access

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/engine"
)

// Rights is an owner, a group and permission bits.
type Rights struct {
	UID  uint32 `cbor:"uid,omitempty"`
	GID  uint32 `cbor:"gid,omitempty"`
	Bits uint32 `cbor:"bits,omitempty"`
}

// Only returns r without the permission bits that mode lacks.
func (r Rights) Only(mode uint32) Rights {
	r.Bits &= mode & 0o777
	return r
}

// AsDirectory returns the rights of a read-only directory that is open to those whom r lets read.
func (r Rights) AsDirectory() Rights {
	read := r.Bits & 0o444
	r.Bits = read | read>>2
	return r
}

func (r Rights) hasOwnerOf(other Rights) bool { return r.UID == other.UID && r.GID == other.GID }

// LimitedBy takes from a file's rights what other does not give. If other has another owner or group, a
// user's class under it is unknown, so only what it gives to all three classes counts.
func (r Rights) LimitedBy(other Rights) Rights {
	bits := other.Bits
	if !r.hasOwnerOf(other) {
		forAll := bits & (bits >> 3) & (bits >> 6) & 0o7
		bits = forAll * 0o111
	}
	return r.Only(bits & 0o666)
}

// Policy gives the rights of one mount's paths. Its fields never change.
type Policy struct {
	Store *engine.Store
	// UID and GID are those of the mounting user.
	UID, GID uint32
	Umask    uint32
	// AllowOther means that other users may use the mount, and that the kernel checks the modes.
	AllowOther bool
}

// NewPolicy returns the policy of a mount that belongs to this process's user.
func NewPolicy(store *engine.Store, allowOther bool) *Policy {
	umask := syscall.Umask(0o077) // No system call reads the umask without setting it.
	syscall.Umask(umask)
	return &Policy{Store: store, UID: uint32(os.Geteuid()), GID: uint32(os.Getegid()), Umask: uint32(umask), AllowOther: allowOther}
}

// Own returns rights that have the mounting user as their owner.
func (p *Policy) Own(bits uint32) Rights { return Rights{p.UID, p.GID, bits} }

// Dir returns the rights of a directory.
func (p *Policy) Dir(path string) Rights { return p.stored(path, 0o777) }

// File returns the rights of a log or a config.
func (p *Policy) File(path string) Rights { return p.stored(path, 0o666) }

func (p *Policy) stored(path string, bitsBeforeUmask uint32) Rights {
	r := p.Own(bitsBeforeUmask &^ p.Umask)
	changed := p.Store.Access(path)
	if changed.UID != nil {
		r.UID = *changed.UID
	}
	if changed.GID != nil {
		r.GID = *changed.GID
	}
	if changed.Mode != nil {
		r.Bits = *changed.Mode
	}
	return r
}

// Partition returns the rights of a partition's log, less those of users who cannot enter its directory.
// A topic's own files need that, because the kernel never passes through that directory to reach them.
func (p *Policy) Partition(topic string, number int) Rights {
	path := fmt.Sprintf("%s/%d", topic, number)
	log := p.File(path + "/log")
	dir := p.Dir(path)
	dir.Bits = (dir.Bits & 0o111) * 0o6 // Each class that may enter gets the bits to read and write.
	limited := log.LimitedBy(dir)
	if !dir.hasOwnerOf(log) {
		// The modes cannot tell whether the log's owner and group may enter, but whoever gave them the log meant them to write.
		limited.Bits |= log.Bits & 0o220
	}
	return limited
}

// SeesAll reports whether a user is root or the mounting user.
func (p *Policy) SeesAll(u User) bool { return u.UID == 0 || u.UID == p.UID }

// Allows reports whether r gives a user what is wanted, as R_OK, W_OK and X_OK. It is for checks on
// behalf of other users that the kernel cannot make, so it allows everything unless AllowOther is set.
func (p *Policy) Allows(u User, r Rights, want uint32) bool {
	return !p.AllowOther || r.gives(u.UID, u.isIn, want)
}

// LetsRead reports whether someone may reach a partition's log from the root, and read it.
func (p *Policy) LetsRead(who Identity, topic string, number int) bool {
	path := fmt.Sprintf("%s/%d", topic, number)
	return p.Dir(topic).gives(who.UID, who.isIn, unix.X_OK) &&
		p.Dir(path).gives(who.UID, who.isIn, unix.X_OK) &&
		p.File(path+"/log").gives(who.UID, who.isIn, unix.R_OK)
}

// LetsListTopics reports whether someone may list the root.
func (p *Policy) LetsListTopics(who Identity) bool {
	return p.Dir("").gives(who.UID, who.isIn, unix.R_OK)
}

// gives calls isIn only if the answer depends on it, since that can be slow.
func (r Rights) gives(uid uint32, isIn func(gid uint32) bool, want uint32) bool {
	if uid == 0 {
		return true
	}
	groupMatters := (r.Bits>>3^r.Bits)&want != 0
	if uid == r.UID {
		want <<= 6
	} else if groupMatters && isIn(r.GID) {
		want <<= 3
	}
	return r.Bits&want == want
}
