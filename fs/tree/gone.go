package tree

import (
	"context"
	"syscall"
	"time"

	"topicfs/fs/access"
	"topicfs/internal/sys/fault"
)

// goneNode stands for a file or a directory that could not be restored, most likely because it was removed.
type goneNode struct {
	mode  uint32
	cause error
}

var (
	_ Directory = (*goneNode)(nil)
	_ File      = (*goneNode)(nil)
	_ Syncer    = (*goneNode)(nil)
)

func newGoneNode(mode uint32, cause error) *goneNode {
	return &goneNode{mode, fault.New(syscall.ESTALE, "it could not be kept open through a restart of the daemon: %v", cause)}
}

func (n *goneNode) Traits() Traits                 { return Traits{Mode: n.mode} }
func (n *goneNode) Rights() access.Rights          { return access.Rights{Bits: n.mode & 0o777} }
func (n *goneNode) Open(*OpenFile) (Handle, error) { return nil, n.cause }
func (n *goneNode) Sync() error                    { return n.cause }

func (n *goneNode) Stat(context.Context, Query) (int64, time.Time, error) {
	return 0, time.Time{}, Unlogged(n.cause)
}

func (*goneNode) Lookup(context.Context, access.User, string, Node) (Node, error) {
	return nil, ErrGone
}

// goneHandle stands for an open file that could not be restored. Everything but its last close fails.
type goneHandle struct{ cause error }

var (
	_ Reader = goneHandle{}
	_ Failer = goneHandle{}
)

func (h goneHandle) Read(context.Context, Read) (Reply, error) { return Reply{}, h.cause }
func (h goneHandle) Write(context.Context, Write) (int, error) { return 0, h.cause }
func (h goneHandle) Flush(Close) (bool, error)                 { return false, h.cause }
func (h goneHandle) Err() error                                { return h.cause }
func (goneHandle) Fail(error)                                  {}
func (goneHandle) Refuse(_ Write, cause error) error           { return cause }
func (goneHandle) Closing() Closing                            { return CloseIsQuick }
func (goneHandle) Release() error                              { return nil }
