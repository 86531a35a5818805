package device

import (
	"bytes"
	"maps"
	"slices"
	"time"

	"topicfs/internal/sys/handover"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// An orphan is a request that a process had read, and had not answered when it died. The kernel
// keeps its caller waiting, and takes the answer from any process that has the descriptor. So
// nothing here needs the kernel to send it again, which only Linux 6.9 and later can do.

const (
	// fatalAttempts is how many processes must take a request over and die, for it to count as
	// their killer. It is more than one, since a kill from outside says little about the cause.
	// A request that panics when it is taken over counts as such at once.
	fatalAttempts = 6
	// Orphans run one at a time, so that one that kills the process takes no other with it, and so that
	// the rest of a write follows its first part. Slow ones are waited for only this long, in all.
	orphanPatience = 40 * time.Millisecond
)

// Fatal reports whether the request keeps killing the process, and must be refused.
func (call *Call) Fatal() bool { return call.attempts >= fatalAttempts }

func (call *Call) notePanic() {
	if call.attempts > 0 && !call.Fatal() {
		call.attempts = fatalAttempts - 1
		call.save()
	}
}

// Yield lets other orphans and new requests go ahead of this one, which may take long.
func (call *Call) Yield() {
	if call.settled != nil {
		close(call.settled)
		call.settled = nil
	}
}

// isAwaited reports whether the kernel waits for the answer to a request. It refuses a reply to
// the INTERRUPT of any other, and such a reply has no effect.
func (c *Conn) isAwaited(id uint64) bool {
	return c.write(outHeader(nil, id|interruptBit, fuse.OK, 0)) == nil
}

// findOrphans leaves each in the stash, so that the slots are free.
func (c *Conn) findOrphans() {
	c.orphans = map[uint64]*Call{}
	for _, key := range c.Stash.Keys(handover.Request) {
		saved := c.Stash.Get(key)
		call := c.newCall(saved[:len(saved)-1])
		call.attempts, call.stashed = saved[len(saved)-1], true
		// A release stays in the stash after its reply, until its work is done.
		if call.isRelease() || c.isAwaited(call.id) {
			c.orphans[call.id] = call
		} else {
			c.Stash.Apply(handover.Delete(key))
		}
	}
	for slot := range slots {
		memory := c.intake.slot(slot)
		in := view[fuse.InHeader](memory)
		if in.Length > 0 && in.Opcode != opInterrupt && c.orphans[in.Unique] == nil && c.isAwaited(in.Unique) {
			call := c.newCall(bytes.Clone(memory[:in.Length]))
			call.save()
			c.orphans[call.id] = call
		}
	}
}

func (call *Call) isRelease() bool {
	return call.in().Opcode == opRelease || call.in().Opcode == opReleaseDir
}

// IsOrphan reports whether an earlier process left a request unanswered.
func (c *Conn) IsOrphan(id uint64) bool { return c.orphans[id] != nil }

func (c *Conn) serveOrphans() {
	var batch []*Call
	for _, id := range slices.Sorted(maps.Keys(c.orphans)) {
		call := c.orphans[id]
		if c.AfterDeath {
			call.attempts++ // it is saved only when the call starts
		}
		switch {
		case call.in().Opcode == opInit:
			c.negotiate(call)
			call.finish()
		case call.isRelease():
			if call.save(); call.startRelease() != nil {
				batch = append(batch, call)
				if c.AfterDeath { // its work has not started, and another orphan may come first and kill
					call.attempts--
					call.save()
					call.attempts++
				}
			}
		default:
			c.register(call)
			// This makes the kernel send the request's INTERRUPT again, if there was one.
			_ = c.write(outHeader(nil, id|interruptBit, fuse.EAGAIN, 0))
			batch = append(batch, call)
		}
	}
	outOfPatience := make(chan struct{})
	defer time.AfterFunc(orphanPatience, func() { close(outOfPatience) }).Stop()
	for _, call := range batch {
		settled := make(chan struct{})
		call.settled = settled
		call.save()
		c.busy.Go(call.run)
		select {
		case <-settled:
		case <-outOfPatience:
		}
	}
}
