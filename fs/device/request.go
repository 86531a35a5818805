package device

import (
	"bytes"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/sys/handover"
	"topicfs/internal/sys/pool"
)

// Request is one of the kernel's requests, from when it is read until it is answered. It is also a
// context, which is cancelled when the caller gets a signal. One goroutine runs it at a time, and
// that goroutine owns all fields but those that Conn.mu guards.
type Request struct {
	// fixedReply has room for any reply of a fixed size. It comes first so that it is aligned.
	fixedReply  [320]byte
	replyHeader [outHeaderSize]byte
	largeReply  *[]byte // is set while a reply of any other size is being made

	lazyContext
	conn *Conn
	id   uint64

	data    []byte // is the request as the kernel sent it
	slot    int    // is the intake's slot in which data lies, or noSlot
	stashed bool   // means that the stash has a copy of data

	// These are only for orphans.
	crashes int           // counts the crashes of workers during which the request was unanswered
	settled chan struct{} // is closed when the next orphan may start

	// The handler sets these, through Send, Park and AfterReply.
	payload    *Payload
	mustPark   bool
	afterReply func()
	canWait    bool

	// Conn.mu guards these.
	parked      bool
	retried     bool // means that Retry was called while the request was running
	seenRunning bool // means that it was running at the last call of HasSlowRequest
}

func (c *Conn) newRequest(data []byte) *Request {
	r := &Request{conn: c, data: data, slot: noSlot}
	r.id = r.header().Unique
	return r
}

func (r *Request) header() *fuse.InHeader { return as[fuse.InHeader](r.data) }

func (r *Request) isRelease() bool {
	opcode := r.header().Opcode
	return opcode == opRelease || opcode == opReleaseDir
}

// Send answers a READ with p, whatever the handler then returns.
func (r *Request) Send(p *Payload) { r.payload = p }

// Park leaves the request unanswered when the handler returns. The handler is given it again when
// Retry is called, or when the caller gets a signal.
func (r *Request) Park() { r.mustPark = true }

// AfterReply has work run once a RELEASE has been answered. If this worker dies before work
// returns, the next one is given the RELEASE again. Work that is not urgent waits until the
// requests that were read with it have been served, which saves waking another thread.
func (r *Request) AfterReply(work func(), urgent bool) {
	r.afterReply = work
	r.canWait = !urgent
}

// Retry serves a parked request again, in the calling goroutine. If the request is still running,
// Retry returns at once, and the request is served again instead of being parked.
func (r *Request) Retry() {
	r.conn.mu.Lock()
	wasParked := r.parked
	r.parked = false
	r.retried = !wasParked
	r.conn.mu.Unlock()
	if wasParked {
		r.run()
	}
}

// park reports false if Retry was called while the request ran, so that it must run again now.
func (r *Request) park() bool {
	r.mustPark = false
	// A request that merely waits through crashes is not their cause.
	if r.crashes > 0 {
		r.crashes = 0
		r.saveCrashes(0)
	}
	if r.slot != noSlot {
		r.moveToStash()
		r.freeSlot()
	}
	r.Yield()

	r.conn.mu.Lock()
	defer r.conn.mu.Unlock()
	r.parked = !r.retried
	r.retried = false
	return r.parked
}

func requestKey(id uint64) handover.Key { return handover.Key{Kind: handover.Request, ID: id} }

// moveToStash makes the request independent of the slot that it was read into.
func (r *Request) moveToStash() {
	r.data = bytes.Clone(r.data)
	r.conn.opts.Stash.Apply(handover.PutBytes(requestKey(r.id), r.data))
	r.stashed = true
}

func (r *Request) freeSlot() {
	r.conn.intake.free(r.slot)
	r.slot = noSlot
}

// finish removes the request from shared memory, once no later worker has anything to do for it.
func (r *Request) finish() {
	if r.stashed {
		r.conn.opts.Stash.Apply(handover.Delete(requestKey(r.id)), handover.Delete(orphanKey(r.id)))
	}
	if r.slot != noSlot {
		r.freeSlot()
	}
	r.Yield()
}

// run serves the request until it is finished or parked.
func (r *Request) run() {
	returned := false
	defer func() {
		if !returned {
			r.notePanic()
		}
	}()
	if r.afterReply != nil {
		r.finishRelease()
	} else {
		r.serve()
	}
	returned = true
}

func (r *Request) serve() {
	for !r.answer() {
		if r.park() {
			return
		}
	}
	r.conn.unregister(r)
	r.finish()
}

// answer calls the handler and sends its reply. It reports false if the handler wants the request parked.
func (r *Request) answer() bool {
	defer r.freeLargeReply()
	opcode := r.header().Opcode
	switch {
	case r.crashes > fatalCrashes+1: // Even Refuse has killed a worker.
		r.reply(fuse.EIO, nil)
	case r.crashes > fatalCrashes, r.Fatal() && opcode != opWrite:
		r.reply(r.conn.handler.Refuse(r.header()), nil)
	case opcode == opWrite:
		r.answerWrite()
	case opcode == opFlush:
		r.reply(r.conn.handler.Flush(nil, as[fuse.FlushIn](r.data)), nil)
	case opcode == opPoll:
		r.answerPoll()
	default:
		body := r.dispatch()
		if r.mustPark {
			return false
		}
		if r.payload != nil {
			r.sendPayload()
		} else {
			r.conn.writeReply(&r.replyHeader, body)
		}
	}
	return true
}

// answerWrite goes round go-fuse, which would allocate for this, the commonest of requests.
func (r *Request) answerWrite() {
	written, status := r.conn.handler.Write(nil, as[fuse.WriteIn](r.data), r.data[unsafe.Sizeof(fuse.WriteIn{}):])
	r.replyWithNumber(status, written)
}

// answerPoll goes round go-fuse, which would answer ENOSYS.
func (r *Request) answerPoll() {
	in := as[pollIn](r.data)
	var poller uint64
	if in.Flags&fuse.FUSE_POLL_SCHEDULE_NOTIFY != 0 {
		poller = in.Poller
	}
	events, status := r.conn.handler.Poll(in.File, poller)
	r.replyWithNumber(status, events)
}

// replyWithNumber sends the reply to a WRITE or a POLL. Both are a number and four bytes of padding.
func (r *Request) replyWithNumber(status fuse.Status, number uint32) {
	body := native.AppendUint32(r.fixedReply[:0], number)
	r.reply(status, native.AppendUint32(body, 0))
}

func (r *Request) reply(status fuse.Status, body []byte) {
	if !status.Ok() {
		body = nil
	}
	appendOutHeader(r.replyHeader[:0], r.id, status, len(body))
	r.conn.writeReply(&r.replyHeader, body)
}

// dispatch has go-fuse call the handler. It fills in replyHeader, and returns the reply's body.
func (r *Request) dispatch() []byte {
	body := r.fixedReply[:]
	switch r.header().Opcode {
	case opRead, opReadDir:
		r.largeReply = pool.GetBuffer(int(as[fuse.ReadIn](r.data).Size))
		body = *r.largeReply
	case opGetXAttr, opListXAttr, opIoctl:
		// None of these is supported, but go-fuse says so only if there is room for the answer.
		r.largeReply = pool.GetBuffer(128 << 10)
		body = *r.largeReply
	}
	size, status := r.conn.server.HandleRequest([][]byte{r.data}, [][]byte{r.replyHeader[:], body})
	if !status.Ok() {
		appendOutHeader(r.replyHeader[:0], r.id, status, 0)
	}
	return body[:max(0, size-outHeaderSize)]
}

func (r *Request) freeLargeReply() {
	if r.largeReply != nil {
		pool.PutBuffer(r.largeReply)
		r.largeReply = nil
	}
}

// startRelease gives a RELEASE to the handler, and answers it at once. It reports whether the
// handler has left work with AfterReply, in which case the request must still be run.
func (r *Request) startRelease() (hasWork bool) {
	if r.crashes <= fatalCrashes {
		r.conn.register(r)
		r.conn.handler.Release(nil, as[fuse.ReleaseIn](r.data))
		r.conn.unregister(r)
	}
	hasWork = r.afterReply != nil
	if hasWork && !r.stashed {
		r.moveToStash()
	}
	r.reply(fuse.OK, nil)
	if !hasWork {
		r.finish()
	}
	return hasWork
}

func (r *Request) finishRelease() {
	r.conn.releasing <- struct{}{}
	r.afterReply()
	<-r.conn.releasing
	r.finish()
}
