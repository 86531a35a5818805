package node

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/backend"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

// memberFile is member=GROUP in a cluster's topic. Each open of it is one member of that consumer
// group, until its last close.
type memberFile struct {
	*mount
	topic backend.Joinable
	group string
}

var (
	_ tree.File     = (*memberFile)(nil)
	_ tree.Reopener = (*memberFile)(nil)
	_ tree.Guard    = (*memberFile)(nil)
	_ tree.Reader   = (*memberHandle)(nil)
	_ tree.Writer   = (*memberHandle)(nil)
	_ tree.Saver    = (*memberHandle)(nil)
)

func (d *topicDir) lookupMember(cursor string, old tree.Node) (tree.Node, error) {
	topic, ok := d.topic.(backend.Joinable)
	group, isGroup := name.GroupOf(cursor)
	if !ok || !isGroup {
		return nil, tree.ErrNotFound
	}
	return reuse(old, memberFile{d.mount, topic, group}), nil
}

func (*memberFile) Traits() tree.Traits {
	return tree.Traits{Mode: modeReadWrite, Transient: true, IgnoresTruncation: true}
}

// Rights lets everyone in, and leaves the decision to Permit.
func (f *memberFile) Rights() access.Rights { return f.Policy.Own(0o666) }

// Permit keeps out whoever could not consume each of the partitions, since a member takes them from the other members.
func (f *memberFile) Permit(user access.User, _ uint32) error {
	for _, number := range f.topic.Partitions() {
		cursors := f.Policy.Dir(fmt.Sprintf("%s/%d/cursors", f.topic.Name(), number))
		log := f.Policy.Partition(f.topic.Name(), number)
		if !f.Policy.Allows(user, cursors, unix.W_OK) || !f.Policy.Allows(user, log, unix.R_OK) {
			return fault.New(syscall.EACCES, "it is only for those who may read the log, and write in cursors/, of every partition")
		}
	}
	return nil
}

func (f *memberFile) Stat(context.Context, tree.Query) (int64, time.Time, error) {
	return f.statEmpty()
}

// memberHandle is one member of a group.
type memberHandle struct {
	commandHandle
	member     backend.Member // It is nil once it has left.
	state      memberState
	transactor transactor
}

type memberState struct {
	// Instance is the name by which the group knows the member across restarts, or "" once it has left.
	Instance string `cbor:"instance,omitempty"`
	// Held is the partition that the member is working on, or noPartition.
	Held int `cbor:"held,omitempty"`
}

const noPartition = -1

func (f *memberFile) newHandle(file *tree.OpenFile, state memberState) *memberHandle {
	h := &memberHandle{state: state, transactor: f.newTransactor(file)}
	h.run = h.runCommand
	return h
}

func (f *memberFile) Open(file *tree.OpenFile) (_ tree.Handle, err error) {
	if !file.Flags().Reads() || !file.Flags().Writes() {
		return nil, fault.New(syscall.EPERM, "opening it joins the group, so it must be opened for both reading and writing")
	}
	h := f.newHandle(file, memberState{"topicfs-" + rand.Text(), noPartition})
	h.member, err = f.topic.Join(f.group, h.state.Instance, false, h.state.Held)
	return h, err
}

func (h *memberHandle) Save() any { return h.state }

func (f *memberFile) Reopen(file *tree.OpenFile, saved tree.Saved) (tree.Handle, error) {
	s, err := tree.StateOf[memberState](saved)
	h := f.newHandle(file, s)
	if s.Instance != "" {
		h.member, _ = f.topic.Join(f.group, s.Instance, true, s.Held) // If this fails, the file gives errLeft.
	}
	return h, err
}

var errLeft = fault.New(syscall.ESTALE, "it is no longer a member of the group; open it again")

// Read gives a line with the member's partitions, or nothing while the group is still deciding.
func (h *memberHandle) Read(ctx context.Context, r tree.Read) (tree.Reply, error) {
	if h.member == nil {
		return tree.Reply{}, errLeft
	}
	if r.Position == 0 {
		h.textHandle = ""
		share, settled, err := h.member.Share()
		if err != nil {
			return tree.Reply{}, err
		}
		if settled {
			h.textHandle = textHandle(strings.Trim(fmt.Sprint(share), "[]") + "\n")
		}
	}
	return h.textHandle.Read(ctx, r)
}

// Write leaves the file usable after a refusal, so that the member can still let go and leave.
func (h *memberHandle) Write(ctx context.Context, w tree.Write) (int, error) {
	n, err := h.commandHandle.Write(ctx, w)
	h.err = nil
	return n, err
}

func (h *memberHandle) runCommand(ctx context.Context, command, argument string) error {
	first, second, _ := strings.Cut(argument, " ")
	number, numberErr := parsePartition(first)
	offset, offsetErr := strconv.ParseUint(second, 10, 63)
	switch {
	case h.member == nil:
		return errLeft
	case command == "hold" && numberErr == nil && second == "":
		return h.hold(number)
	case command == "release" && argument == "":
		return h.hold(noPartition)
	case command == "save" && numberErr == nil && offsetErr == nil:
		return h.member.Save(number, int64(offset))
	case command == "leave" && argument == "":
		h.transactor.abort()
		return h.leave(ctx)
	case command == "begin" && h.state.Held != noPartition:
		return h.transactor.begin(argument, h.state.Held, func() (backend.Transaction, error) {
			return h.member.Begin(context.WithoutCancel(ctx), h.state.Held)
		})
	case command == "commit" || command == "abort":
		return h.transactor.end(ctx, command, argument)
	}
	return fault.New(syscall.EINVAL, "%.80q is no command; use hold PARTITION, release, save PARTITION OFFSET or leave, and in a held partition begin NAME, commit FROM TO or abort", command+" "+argument)
}

func (h *memberHandle) hold(number int) error {
	h.state.Held = number
	h.member.Hold(number)
	return nil
}

func (h *memberHandle) leave(ctx context.Context) error {
	select {
	case <-h.member.Leave():
		h.member = nil
		h.state.Instance = ""
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (*memberHandle) Closing() tree.Closing { return tree.CloseIsSlow }

func (h *memberHandle) Release() error {
	h.transactor.abort()
	if h.member != nil {
		h.member.Leave()
	}
	return nil
}
