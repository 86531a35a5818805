package tree

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"time"

	"topicfs/internal/backend"
	"topicfs/internal/daemon/stash"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

// memberFile is a cluster topic's member=GROUP. Each open of it is one member of that consumer
// group, until its last close. It never changes.
type memberFile struct {
	t     *Tree
	topic backend.Joinable
	group string
}

var _ controlFile = (*memberFile)(nil)

func (d *topicDir) lookupMember(cursor string, old node) (node, error) {
	topic, ok := d.topic.(backend.Joinable)
	group, isGroup := name.GroupOf(cursor)
	if !ok || !isGroup {
		return nil, errNotFound
	}
	return reuse(old, memberFile{d.t, topic, group}), nil
}

func (*memberFile) mode() uint32       { return modeReadWrite }
func (*memberFile) ignoresTruncation() {}

func (f *memberFile) stat(context.Context) (int64, time.Time, error) { return 0, f.t.started, nil }

// permitMember keeps out whoever could not consume each of the partitions, since a member takes them from the others.
func (t *Tree) permitMember(caller Caller, topic backend.Topic) error {
	for _, number := range topic.Partitions() {
		cursors := t.stored(fmt.Sprintf("%s/%d/cursors", topic.Name(), number), modeDir)
		if !t.allows(caller, cursors, syscall.S_IWOTH) || !t.allows(caller, t.logRights(topic.Name(), number), syscall.S_IROTH) {
			return fault.New(syscall.EACCES, "it is only for those who may read the log, and write in cursors/, of every partition")
		}
	}
	return nil
}

func (f *memberFile) open(flags Flags) (handle, error) {
	if !flags.reads() || !flags.writes() {
		return nil, fault.New(syscall.EPERM, "opening it joins the group, so it must be opened for both reading and writing")
	}
	h := f.newHandle()
	h.instance = "topicfs-" + rand.Text()
	return h, h.join(false)
}

func (f *memberFile) reopen(Flags) (handle, error) { return f.newHandle(), nil }

func (f *memberFile) newHandle() *memberHandle {
	h := &memberHandle{file: f, held: -1}
	h.run = h.runCommand
	return h
}

// memberHandle is one member. OpenFile.mu guards it.
type memberHandle struct {
	commandHandle
	file     *memberFile
	instance string // the member's lasting name in the group, or "" once it has left
	held     int
	member   backend.Member // nil unless it has joined
}

func (h *memberHandle) join(resumed bool) (err error) {
	h.member, err = h.file.topic.Join(h.file.group, h.instance, resumed, h.held)
	return err
}

func (h *memberHandle) carry(c *stash.Codec) {
	h.commandHandle.carry(c)
	c.String(&h.instance)
	if stash.Numbers(c, &h.held); c.Reading() && h.instance != "" {
		_ = h.join(true) // it could before, and errLeft covers the rest
	}
}

var errLeft = fault.New(syscall.ESTALE, "it is no longer a member of the group; open it again")

// read gives a line with the member's partitions, or nothing while the group has yet to say.
func (h *memberHandle) read(ctx context.Context, r Read) (Reply, error) {
	if h.member == nil {
		return Reply{}, errLeft
	}
	if r.Position == 0 {
		share, settled, err := h.member.Share()
		if h.textHandle = ""; err != nil {
			return Reply{}, err
		} else if settled {
			h.textHandle = textHandle(strings.Trim(fmt.Sprint(share), "[]") + "\n")
		}
	}
	return h.textHandle.read(ctx, r)
}

// write leaves the file usable after a refusal, so that the member can still let go and leave.
func (h *memberHandle) write(ctx context.Context, w Write) (int, error) {
	defer func() { h.err = nil }()
	return h.commandHandle.write(ctx, w)
}

func (h *memberHandle) runCommand(ctx context.Context, command, argument string) error {
	first, second, _ := strings.Cut(argument, " ")
	partition, noPartition := parsePartition(first)
	offset, noOffset := strconv.ParseUint(second, 10, 63)
	switch {
	case h.member == nil:
		return errLeft
	case command == "hold" && noPartition == nil && second == "":
		h.held = partition
	case command == "release" && argument == "":
		h.held = -1
	case command == "save" && noPartition == nil && noOffset == nil:
		return h.member.Save(partition, int64(offset))
	case command == "leave" && argument == "":
		select {
		case <-h.member.Leave():
			h.member, h.instance = nil, ""
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	default:
		return fault.New(syscall.EINVAL, "%.80q is no command; use hold PARTITION, release, save PARTITION OFFSET or leave", command+" "+argument)
	}
	h.member.Hold(h.held)
	return nil
}

func (h *memberHandle) release() error {
	if h.member != nil {
		h.member.Leave()
	}
	return nil
}
