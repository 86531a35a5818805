package device

import (
	"bytes"
	"context"
	"unsafe"

	"topicfs/internal/sys/handover"
	"topicfs/internal/sys/pool"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// Call is one request, from when it is read until it is answered. As a context, it ends at any
// signal to the caller. One goroutine runs it at a time, and owns the fields that name no guard.
type Call struct {
	small [320]byte // has room for any reply of a fixed size; it comes first, to be aligned
	context.Context
	cancel context.CancelFunc
	conn   *Conn
	id     uint64

	request []byte
	inSlot  bool // request lies in the intake's slot
	slot    int
	stashed bool // request is in the stash
	// attempts counts the processes that have taken the request over, and not finished it.
	attempts uint8
	settled  chan struct{} // for an orphan; closed once it has been answered or parked

	header [outHeaderSize]byte
	body   *[]byte // for a reply of any other size

	// The handler sets these.
	payload *Payload
	later   bool
	then    func()
	canWait bool

	// conn.mu guards these two.
	parked  bool
	retried bool // Retry came while it was not parked
}

func (c *Conn) newCall(request []byte) *Call {
	call := &Call{conn: c, request: request}
	call.id = call.in().Unique
	call.Context, call.cancel = context.WithCancel(context.Background())
	return call
}

func (call *Call) in() *fuse.InHeader { return view[fuse.InHeader](call.request) }
func (call *Call) key() handover.Key  { return handover.Key{Kind: handover.Request, ID: call.id} }

// Send makes the reply to a read from p, whatever the handler returns for it.
func (call *Call) Send(p *Payload) { call.payload = p }

// Park sends no reply for now. The handler gets the request again at Retry, or at a signal to the caller.
func (call *Call) Park() { call.later = true }

// Then has a release's work done after its reply. That work is made good by the next process too.
// Unless it is urgent, it waits for a request that came with it, so that no thread need be woken.
func (call *Call) Then(work func(), urgent bool) { call.then, call.canWait = work, !urgent }

// Retry serves a parked request again, and returns when that is done.
func (call *Call) Retry() {
	call.conn.mu.Lock()
	parked := call.parked
	call.parked, call.retried = false, !parked
	call.conn.mu.Unlock()
	if parked {
		call.run()
	}
}

// park reports false if Retry has come meanwhile.
func (call *Call) park() bool {
	if call.attempts > 0 { // it is not what kills the processes that it waits through
		call.attempts = 0
		call.save()
	}
	if call.inSlot {
		call.moveToStash()
		call.inSlot = false
		call.conn.intake.giveBack(call.slot)
	}
	call.Yield()
	call.conn.mu.Lock()
	defer call.conn.mu.Unlock()
	call.later, call.parked, call.retried = false, !call.retried, false
	return call.parked
}

func (call *Call) moveToStash() {
	call.request = bytes.Clone(call.request)
	call.save()
}

func (call *Call) save() {
	call.stashed = true
	call.conn.Stash.Apply(handover.PutBytes(call.key(), call.request), handover.AppendBytes(call.key(), []byte{call.attempts}))
}

// run serves the request until it is answered or parked.
func (call *Call) run() {
	survived := false
	defer func() {
		if !survived {
			call.notePanic()
		}
	}()
	if call.then != nil {
		call.conn.releasing <- struct{}{}
		call.then()
		<-call.conn.releasing
	} else {
		for !call.answer() {
			if survived = true; call.park() {
				return
			}
			survived = false
		}
		call.conn.unregister(call)
	}
	survived = true
	call.finish()
}

// answer reports false if the handler has parked the request.
func (call *Call) answer() bool {
	defer call.freeBody()
	c := call.conn
	switch opcode := call.in().Opcode; {
	case call.attempts > fatalAttempts+1: // even refusing it kills
		call.reply(fuse.EIO, nil)
	case call.attempts > fatalAttempts || call.Fatal() && opcode != opWrite:
		call.reply(c.handler.Refuse(call.in()), nil)
	case opcode == opWrite: // the commonest request is spared go-fuse's allocations
		written, status := c.handler.Write(nil, view[fuse.WriteIn](call.request), call.request[unsafe.Sizeof(fuse.WriteIn{}):])
		call.reply(status, native.AppendUint32(native.AppendUint32(call.small[:0], written), 0))
	case opcode == opPoll:
		in := view[pollIn](call.request)
		poller := in.Poller * uint64(in.Flags&fuse.FUSE_POLL_SCHEDULE_NOTIFY)
		events, status := c.handler.Poll(in.File, poller)
		call.reply(status, native.AppendUint32(native.AppendUint32(call.small[:0], events), 0))
	default:
		switch reply := call.dispatch(); {
		case call.later:
			return false
		case call.payload != nil:
			call.sendPayload()
		default:
			c.answer(&call.header, reply)
		}
	}
	return true
}

func (call *Call) reply(status fuse.Status, body []byte) {
	if !status.Ok() {
		body = nil
	}
	outHeader(call.header[:0], call.id, status, len(body))
	call.conn.answer(&call.header, body)
}

// dispatch has go-fuse call the handler. It fills in the reply's header, and returns the rest.
func (call *Call) dispatch() []byte {
	body := call.small[:]
	switch call.in().Opcode {
	case opRead, opReadDir:
		body = call.newBody(int(view[fuse.ReadIn](call.request).Size))
	case opGetXAttr, opListXAttr, opIoctl: // they are refused, but only if there is room for an answer
		body = call.newBody(128 << 10)
	}
	size, status := call.conn.server.HandleRequest([][]byte{call.request}, [][]byte{call.header[:], body})
	if !status.Ok() {
		outHeader(call.header[:0], call.id, status, 0)
	}
	return body[:max(0, size-outHeaderSize)]
}

// startRelease tells the handler of a last close, and answers at once. If the handler has more
// to do, it returns the call.
func (call *Call) startRelease() *Call {
	c := call.conn
	if c.register(call); call.attempts <= fatalAttempts {
		call.dispatch()
	}
	if c.unregister(call); call.then != nil && !call.stashed {
		call.moveToStash()
	}
	if call.reply(fuse.OK, nil); call.then != nil {
		return call
	}
	call.finish()
	return nil
}

func (call *Call) finish() {
	if call.stashed {
		call.conn.Stash.Apply(handover.Delete(call.key()))
	}
	if call.inSlot {
		call.conn.intake.giveBack(call.slot)
	}
	call.Yield()
}

func (call *Call) newBody(size int) []byte {
	call.body = pool.GetBuffer(size)
	return *call.body
}

func (call *Call) freeBody() {
	if call.body != nil {
		pool.PutBuffer(call.body)
		call.body = nil
	}
}
