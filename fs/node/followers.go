package node

import (
	"fmt"
	"sync"
	"time"

	"topicfs/fs/access"
	"topicfs/internal/sys/handover"
)

// follower is a process that has opened one partition's current.
type follower struct {
	// Partition differs from that of any earlier partition with the same path.
	Partition string         `cbor:"partition,omitempty"`
	Process   access.Process `cbor:"process,omitempty"`
}

func (d *partitionDir) followerOf(thread uint32) follower {
	return follower{fmt.Sprintf("%s %d %s", d.path, d.serial, d.topic.Origin()), access.Identify(thread)}
}

func (f follower) key() handover.Key {
	return handover.Key{Kind: handover.Follower, Name: fmt.Sprintf("%s %d", f.Partition, f.Process.Started), ID: uint64(f.Process.ID)}
}

// place is how far a follower has read.
type place struct {
	File span `cbor:"file,omitempty"`
	// The file's bytes before Position are its records before Offset.
	Position int64 `cbor:"position,omitempty"`
	Offset   int64 `cbor:"offset,omitempty"`
	// Opens counts the opens that have found unread bytes, since the follower was last at the file's end.
	Opens int `cbor:"opens,omitempty"`
	// Reached is when it got to Position, in Unix milliseconds.
	Reached int64 `cbor:"reached,omitempty"`
	// Thread made the process's first open. HasThreads means that another has made one since.
	Thread     uint32 `cbor:"thread,omitempty"`
	HasThreads bool   `cbor:"has_threads,omitempty"`
}

// waitForThreads returns how much longer a file that one thread has read to the end must stay for the others.
// Each of fail2ban's jails is a thread that reads for itself. But threads cannot have places of their own, since
// one reader in a Go program moves from thread to thread.
func (at place) waitForThreads(now time.Time) time.Duration {
	const grace = 2 * time.Second
	passed := now.Sub(time.UnixMilli(at.Reached))
	if !at.HasThreads || passed < 0 {
		return 0
	}
	return max(grace-passed, 0)
}

// fileEnd is the end of a file, as far as that was known at some moment.
type fileEnd struct {
	file         span
	size, offset int64
}

func (at *place) moveTo(end fileEnd) {
	at.File = end.file
	at.Position = end.size
	at.Offset = end.offset
	at.Opens = 0
}

type savedFollower struct {
	Follower follower `cbor:"follower,omitempty"`
	Place    place    `cbor:"place,omitempty"`
}

// followers keeps each follower's place for as long as its process lives. It is safe for concurrent use.
type followers struct {
	handover handover.Store

	mu     sync.Mutex // mu guards the fields below.
	places map[follower]place
	// living is how many places were left when those of ended processes were last dropped.
	living int
}

func newFollowers(saved handover.Store) *followers {
	fs := &followers{handover: saved, places: map[follower]place{}}
	for _, key := range saved.Keys(handover.Follower) {
		s, _ := handover.Load[savedFollower](saved, key)
		fs.places[s.Follower] = s.Place
	}
	return fs
}

func (fs *followers) placeOf(who follower) (place, bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	at, found := fs.places[who]
	return at, found
}

// moveOn gives a follower the file that it is to read after the one at from. It reports false if the follower
// is no longer there, because another of its threads came first.
func (fs *followers) moveOn(who follower, from place, next span) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	at := fs.places[who]
	if at.File != from.File || at.Offset != from.Offset {
		return false
	}
	at.moveTo(fileEnd{file: next, offset: next.From})
	fs.put(who, at)
	return true
}

// opened says that a thread has opened a file.
//
// What was there at its first open is not kept for it, since tail -n 0 never reads that. Nor is a file that it keeps
// opening without reading to the end, or the name would never move on.
func (fs *followers) opened(who follower, thread uint32, end fileEnd) {
	const mostOpens = 20
	if who.Process.ID == 0 { // Processes that the daemon cannot see cannot be told apart.
		return
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	at, found := fs.places[who]
	switch {
	case !found:
		fs.dropEnded()
		at.Thread = thread
		at.moveTo(end)
	case at.File != end.file: // The name has moved on since this open's look-up.
	case at.Opens >= mostOpens:
		at.moveTo(end)
	case end.size > at.Position:
		at.Opens++
	}
	at.HasThreads = at.HasThreads || thread != at.Thread
	fs.put(who, at)
}

// reached says that a follower has read to a file's end, and reports whether that is further than before.
func (fs *followers) reached(who follower, end fileEnd) (hasAdvanced bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	at, found := fs.places[who]
	if !found || at.File != end.file || end.offset < at.Offset {
		return false
	}
	hasAdvanced = end.size > at.Position
	if hasAdvanced {
		at.Reached = time.Now().UnixMilli()
	}
	at.moveTo(end)
	fs.put(who, at)
	return hasAdvanced
}

// put is called with mu held.
func (fs *followers) put(who follower, at place) {
	fs.places[who] = at
	fs.handover.Apply(handover.Put(who.key(), savedFollower{who, at}))
}

// dropEnded forgets the processes that have ended, each time that the places have doubled. The caller holds mu.
func (fs *followers) dropEnded() {
	const fewest = 64
	if len(fs.places) < max(fewest, 2*fs.living) {
		return
	}
	for who := range fs.places {
		if access.Identify(who.Process.ID) != who.Process {
			delete(fs.places, who)
			fs.handover.Apply(handover.Delete(who.key()))
		}
	}
	fs.living = len(fs.places)
}
