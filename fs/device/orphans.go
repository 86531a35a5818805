package device

import (
	"maps"
	"slices"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/sys/handover"
)

// An orphan is a request that a worker had read, and had not answered when it died. The kernel
// keeps its caller waiting, and takes the answer from any process that has the device open. So the
// kernel need not send it again, which only Linux 6.9 and later can do.

const (
	// fatalCrashes is how many workers must die with a request unanswered before it is blamed for
	// that. It is well above one, since a kill from outside says nothing about the requests under way.
	fatalCrashes = 6
	// orphanPatience bounds the total time that a new worker waits for slow orphans. Within that time
	// orphans run one by one. So one that kills the worker gets no other blamed with it, and the
	// parts of a large write stay in order.
	orphanPatience = 40 * time.Millisecond
)

// savedOrphan is what a worker tells the next about an orphan. The request itself is saved as the
// kernel sent it, under requestKey.
type savedOrphan struct {
	Crashes int `cbor:"crashes,omitempty"`
}

func orphanKey(id uint64) handover.Key { return handover.Key{Kind: handover.Orphan, ID: id} }

func (r *Request) saveCrashes(crashes int) {
	r.conn.opts.Stash.Apply(handover.Put(orphanKey(r.id), savedOrphan{Crashes: crashes}))
}

// Fatal reports whether the request keeps killing workers, and must be refused.
func (r *Request) Fatal() bool { return r.crashes >= fatalCrashes }

// notePanic makes the next worker find the request fatal, if it has been through a crash already.
// Unlike a kill from outside, a panic shows which request is to blame.
func (r *Request) notePanic() {
	if r.crashes > 0 && !r.Fatal() {
		r.saveCrashes(fatalCrashes - 1)
	}
}

// Yield lets other orphans and new requests go ahead of this one, which may take long. It does
// nothing for a request that is no orphan.
func (r *Request) Yield() {
	if r.settled != nil {
		close(r.settled)
		r.settled = nil
	}
}

// IsOrphan reports whether an earlier worker left the request with that id unanswered.
func (c *Conn) IsOrphan(id uint64) bool { return c.orphans[id] != nil }

// isAwaited reports whether the kernel still waits for the answer to a request. It finds out by
// replying to the request's INTERRUPT. Such a reply has no effect, and the kernel refuses it unless
// the request is unanswered.
func (c *Conn) isAwaited(id uint64) bool {
	return c.write(appendOutHeader(nil, id|interruptBit, fuse.OK, 0)) == nil
}

// findOrphans fills c.orphans from the stash and the intake. It moves those in the intake to the
// stash, so that all slots are free for new requests.
func (c *Conn) findOrphans() {
	for _, key := range c.opts.Stash.Keys(handover.Request) {
		saved, _ := handover.Load[savedOrphan](c.opts.Stash, orphanKey(key.ID))
		r := c.newRequest(c.opts.Stash.Get(key))
		r.stashed = true
		r.crashes = saved.Crashes
		// A RELEASE is answered before its work is done, so it counts even if the kernel no longer waits.
		if r.isRelease() || c.isAwaited(r.id) {
			c.orphans[r.id] = r
		} else {
			r.finish()
		}
	}
	for slot := range slots {
		memory := c.intake.bytes(slot)
		in := as[fuse.InHeader](memory)
		if in.Length == 0 || in.Opcode == opInterrupt || c.IsOrphan(in.Unique) || !c.isAwaited(in.Unique) {
			continue
		}
		r := c.newRequest(memory[:in.Length])
		r.moveToStash()
		c.orphans[r.id] = r
	}
}

// serveOrphans runs the orphans in the order in which the kernel sent them.
func (c *Conn) serveOrphans() {
	var batch []*Request
	for _, id := range slices.Sorted(maps.Keys(c.orphans)) {
		r := c.orphans[id]
		if c.admitOrphan(r) {
			batch = append(batch, r)
		}
	}
	outOfPatience := make(chan struct{})
	timer := time.AfterFunc(orphanPatience, func() { close(outOfPatience) })
	defer timer.Stop()
	for _, r := range batch {
		settled := make(chan struct{})
		r.settled = settled
		r.saveCrashes(r.crashes)
		go r.run()
		select {
		case <-settled:
		case <-outOfPatience:
		}
	}
}

// admitOrphan does for an orphan what admit does for a new request, and reports whether it must
// still be run. The latest crash is saved against an orphan only as its own work starts, so that it
// is not blamed for an earlier orphan that kills this worker first.
func (c *Conn) admitOrphan(r *Request) bool {
	earlierCrashes := r.crashes
	if c.opts.AfterCrash {
		r.crashes++
	}
	switch {
	case r.header().Opcode == opInit:
		c.negotiate(r)
		r.finish()
		return false
	case r.isRelease():
		r.saveCrashes(r.crashes)
		hasWork := r.startRelease()
		if hasWork {
			r.saveCrashes(earlierCrashes)
		}
		return hasWork
	}
	c.register(r)
	// The dead worker may have read an INTERRUPT for the request. EAGAIN makes the kernel send it again.
	_ = c.write(appendOutHeader(nil, r.id|interruptBit, fuse.EAGAIN, 0))
	return true
}
