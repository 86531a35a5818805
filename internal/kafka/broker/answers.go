package broker

import (
	"syscall"

	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/wait"
)

// This file keeps answers within the limits on memory. An answer takes memory from when it is built until
// a client has read it, which a slow one may never do.
//
// Most answers have a few bytes for each item of their request, and memory.items covers those. But a request
// that describes the store can be tiny, and its answer huge. Such answers go through connection.describe.

var errNoRoomForAnswer = fault.New(syscall.ENOMEM, "other clients have yet to read their large answers")

// encodedResponse is a response whose bytes are ready, and whose structures have been let go.
type encodedResponse struct {
	kmsg.Response // This is empty, and only gives the kind and the version.
	body          []byte
}

func (r encodedResponse) AppendTo(dst []byte) []byte { return append(dst, r.body...) }

// describing wraps the handler of a request that changes nothing, and whose answer may be far larger than itself.
func describing[Request kmsg.Request](serve func(*connection, Request) kmsg.Response) func(*connection, Request) kmsg.Response {
	return func(c *connection, request Request) kmsg.Response {
		return c.describe(request, func() kmsg.Response { return serve(c, request) })
	}
}

// describe builds an answer whose size cannot be known beforehand. If there is no memory to keep it, it throws the
// answer away, waits for that much memory, and builds it again. It returns nil if the server stops meanwhile.
func (c *connection) describe(request kmsg.Request, build func() kmsg.Response) kmsg.Response {
	var reserved int64
	for {
		body, err := c.buildInTurn(kmsg.Key(request.Key()), build)
		needed := answerWeight(len(body))
		if err == nil && (needed <= reserved || c.memory.answers.TryAcquire(needed-reserved)) {
			c.untilSent(func() { c.memory.answers.Release(max(needed, reserved)) })
			return encodedResponse{request.ResponseKind(), body}
		}
		c.memory.answers.Release(reserved)
		if err != nil || c.memory.answers.Acquire(c.ctx, needed) != nil {
			return nil
		}
		reserved = needed
	}
}

// buildInTurn lets only a few answers of one kind be built at once, since their memory is not counted yet.
func (c *connection) buildInTurn(key kmsg.Key, build func() kmsg.Response) ([]byte, error) {
	stored, _ := c.memory.builders.LoadOrStore(key, make(wait.Semaphore, buildersOfAKind))
	turns := stored.(wait.Semaphore)
	if err := turns.Acquire(c.ctx); err != nil {
		return nil, err
	}
	defer turns.Unlock()
	return build().AppendTo(nil), nil
}

// answerWeight is how much of memory.answers an answer takes. One that is larger than all of it is sent alone.
func answerWeight(size int) int64 {
	if size <= smallAnswer {
		return 0
	}
	return int64(min(size, classMemory))
}

// keepRoomFor counts a large answer that cannot be built again, such as the one that gives a group's leader
// all the subscriptions. If there is no room for it, the connection must end.
func (c *connection) keepRoomFor(size int) error {
	if size <= largeRequest {
		return nil
	}
	if !c.memory.answers.TryAcquire(answerWeight(size)) {
		return fault.Of(errBadRequest, "there is no room for its answer of %d bytes, as %w", size, errNoRoomForAnswer)
	}
	c.untilSent(func() { c.memory.answers.Release(answerWeight(size)) })
	return nil
}

// untilSent puts off freeing memory until the current request's answer has been sent.
func (c *connection) untilSent(free func()) { c.frees = append(c.frees, free) }

func (c *connection) freeAnswer() {
	for _, free := range c.frees {
		free()
	}
	c.frees = nil
}
