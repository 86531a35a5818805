package fs

import (
	"encoding/binary"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"topicfs/engine"
	"topicfs/fs/device"
	"topicfs/fs/device/devicetest"
	"topicfs/fs/watch"
	"topicfs/internal/backend"
	"topicfs/internal/monitor"
	"topicfs/internal/sys/handover"
	"topicfs/internal/sys/handover/handovertest"
)

const (
	root      = fuse.FUSE_ROOT_ID
	appending = syscall.O_WRONLY | syscall.O_APPEND
)

// mount is a server on a real store, with the test as its kernel, its keeper and its nudger.
type mount struct {
	*devicetest.Kernel
	t      *testing.T
	server *Server
	store  *engine.Store
	stash  *handovertest.Memory

	keeperChecks atomic.Int32
}

func (*mount) About() monitor.About        { return monitor.About{} }
func (*mount) Reload(uint64, string) error { return nil }
func (*mount) Nudge([]watch.Step)          {}
func (*mount) Is(uint32) bool              { return false }
func (m *mount) ExitIfAlone()              { m.keeperChecks.Add(1) }

func (m *mount) Detach() error {
	m.Unmount()
	return nil
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newMount returns a mount that has the partition t/0, and the node of that directory.
func newMount(t *testing.T) (m *mount, dir uint64) {
	store, err := engine.Open(t.TempDir(), engine.Options{})
	check(t, err)
	t.Cleanup(func() { check(t, store.Close()) })
	kernel := devicetest.New(t)
	kernel.SendInit()
	m = serve(t, kernel, store, nil)
	return m, m.mkdir(m.mkdir(root, "t"), "0")
}

func serve(t *testing.T, kernel *devicetest.Kernel, store *engine.Store, left handovertest.Contents) *mount {
	m := &mount{Kernel: kernel, t: t, store: store, stash: handovertest.Open(left)}
	intake, err := device.NewIntake()
	check(t, err)
	defer unix.Close(intake)
	logger := slog.New(slog.DiscardHandler)
	m.server, err = Restore(store, Options{
		Keeper:  m,
		Device:  device.Options{Device: kernel.Device, Intake: intake, Stash: m.stash},
		Backend: backend.Local{Store: store},
		Journal: monitor.NewJournal(logger, m.stash),
		Metrics: monitor.NewMetrics(),
		Nudger:  m,
		Logger:  logger,
	})
	check(t, err)
	m.server.Serve()
	return m
}

// nextWorker returns a server that has taken over from this one, which must be idle.
func (m *mount) nextWorker() *mount {
	left := m.stash.Contents()
	// The requests have all been answered, but the socket that stands in for the device cannot say so.
	for _, key := range m.stash.Keys(handover.Request) {
		delete(left, key)
	}
	return serve(m.t, m.Next(), m.store, left)
}

func (m *mount) mkdir(dir uint64, name string) uint64 {
	m.t.Helper()
	return devicetest.Body[fuse.EntryOut](m.t, m.Call(devicetest.Mkdir, dir, fuse.MkdirIn{Mode: 0o755}, name+"\x00")).NodeId
}

func (m *mount) lookup(dir uint64, name string) fuse.EntryOut {
	m.t.Helper()
	return devicetest.Body[fuse.EntryOut](m.t, m.Call(devicetest.Lookup, dir, fuse.InHeader{}, name+"\x00"))
}

// forget returns once the FORGET, which has no reply of its own, has been served.
func (m *mount) forget(node, lookups uint64) {
	m.Send(devicetest.Forget, node, fuse.ForgetIn{Nlookup: lookups}, "")
	m.Call(devicetest.GetAttr, root, fuse.GetAttrIn{}, "")
}

type file struct {
	fuse.OpenOut
	node  uint64
	flags uint32
}

func (m *mount) open(dir uint64, name string, flags uint32) file {
	m.t.Helper()
	node := m.lookup(dir, name).NodeId
	return file{devicetest.Body[fuse.OpenOut](m.t, m.Call(devicetest.Open, node, fuse.OpenIn{Flags: flags}, "")), node, flags}
}

func (m *mount) write(f file, text string) {
	m.t.Helper()
	reply := m.Call(devicetest.Write, f.node, fuse.WriteIn{Fh: f.Fh, Size: uint32(len(text)), Flags: f.flags}, text)
	if got := devicetest.Body[fuse.WriteOut](m.t, reply).Size; int(got) != len(text) {
		m.t.Fatalf("wrote %d of %d bytes", got, len(text))
	}
}

func (m *mount) sendRead(f file) uint64 {
	return m.Send(devicetest.Read, f.node, fuse.ReadIn{Fh: f.Fh, Size: 4096, Flags: f.flags, ReadFlags: fuse.READ_LOCKOWNER}, "")
}

func (m *mount) wantRead(id uint64, want string) {
	m.t.Helper()
	if got := m.Await(id); got.Errno() != 0 || string(got.Body) != want {
		m.t.Errorf("read %q with errno %d, want %q", got.Body, got.Errno(), want)
	}
}

func (m *mount) wantErrno(reply devicetest.Message, want syscall.Errno) {
	m.t.Helper()
	if reply.Errno() != want {
		m.t.Errorf("got the errno %d (%[1]v), want %v", reply.Errno(), want)
	}
}

func TestKernelMayCacheDirectoriesButNotFiles(t *testing.T) {
	m, dir := newMount(t)
	m.write(m.open(dir, "log", appending), strings.Repeat("x", 512)+"\n")
	if got := m.lookup(root, "t").EntryValid; got != 1 {
		t.Errorf("a directory's name is cached for %d s", got)
	}
	log := m.lookup(dir, "log")
	if log.EntryTimeout() != 0 || log.AttrTimeout() != 0 {
		t.Errorf("a file's name is cached for %v, and its size for %v", log.EntryTimeout(), log.AttrTimeout())
	}
	if log.Size != 513 || log.Blocks != 2 {
		t.Errorf("the log has %d bytes in %d blocks", log.Size, log.Blocks)
	}
	m.wantErrno(m.Call(devicetest.Lookup, dir, fuse.InHeader{}, "missing\x00"), syscall.ENOENT)
}

func TestFilesGoRoundThePageCache(t *testing.T) {
	m, dir := newMount(t)
	for name, want := range map[string]uint32{
		"log":        fuse.FOPEN_DIRECT_IO,
		"log.follow": fuse.FOPEN_DIRECT_IO | fuse.FOPEN_NONSEEKABLE | fuse.FOPEN_STREAM | fuse.FOPEN_NOFLUSH,
	} {
		f := m.open(dir, name, syscall.O_RDONLY)
		if f.OpenFlags != want {
			t.Errorf("%s is opened with the flags %#x, want %#x", name, f.OpenFlags, want)
		}
		// A read that names no lock owner is for the page cache, as under sendfile.
		m.wantErrno(m.Call(devicetest.Read, f.node, fuse.ReadIn{Fh: f.Fh, Size: 4096}, ""), syscall.EINVAL)
	}
}

func TestFollowerWaitsForAWriteUnlessItIsNonblocking(t *testing.T) {
	m, dir := newMount(t)
	waiting := m.sendRead(m.open(dir, "@0.follow", syscall.O_RDONLY))
	m.wantErrno(m.Await(m.sendRead(m.open(dir, "@0.follow", syscall.O_NONBLOCK))), syscall.EAGAIN)
	m.write(m.open(dir, "log", appending), "one\n")
	m.wantRead(waiting, "one\n")
}

func TestPollerIsWokenByAWrite(t *testing.T) {
	type pollIn struct {
		fuse.InHeader
		File, Poller  uint64
		Flags, Events uint32
	}
	m, dir := newMount(t)
	f := m.open(dir, "@0.follow", syscall.O_RDONLY)
	isReadable := func() bool {
		reply := m.Call(devicetest.Poll, f.node, pollIn{File: f.Fh, Poller: 7, Flags: fuse.FUSE_POLL_SCHEDULE_NOTIFY}, "")
		return devicetest.Body[uint32](t, reply)&unix.EPOLLIN != 0
	}
	if isReadable() {
		t.Error("an empty stream is readable")
	}
	m.write(m.open(dir, "log", appending), "one\n")
	woken := m.Await(0)
	if fuse.Status(-woken.Status) != fuse.NOTIFY_POLL || binary.NativeEndian.Uint64(woken.Body) != 7 || !isReadable() {
		t.Errorf("the kernel got %v, or the stream is not readable", woken)
	}
}

func TestReleaseStoresAnUnfinishedLineBeforeTheNextWrite(t *testing.T) {
	m, dir := newMount(t)
	first := m.open(dir, "log", appending)
	second := m.open(dir, "log", appending)
	m.write(first, "unfinished")
	m.Send(devicetest.Release, first.node, fuse.ReleaseIn{Fh: first.Fh, Flags: first.flags}, "")
	m.write(second, "next\n")
	m.wantRead(m.sendRead(m.open(dir, "log", syscall.O_RDONLY)), "unfinished\nnext\n")
}

func TestNextWorkerGoesOnWithOpenFiles(t *testing.T) {
	m, dir := newMount(t)
	f := m.open(dir, "log", appending)
	m.write(f, "ha")
	m = m.nextWorker()
	m.write(f, "lf\n")
	m.wantRead(m.sendRead(m.open(dir, "log", syscall.O_RDONLY)), "half\n")
}

func TestNodeLastsUntilTheKernelHasForgottenEveryLookup(t *testing.T) {
	m, dir := newMount(t)
	node := m.lookup(dir, "log").NodeId
	m.lookup(dir, "log")
	m.lookup(dir, "log")
	m.forget(node, 1)
	m = m.nextWorker()
	m.forget(node, 1)
	if again := m.lookup(dir, "log").NodeId; again != node {
		t.Fatalf("the name had node %d, and now has %d", node, again)
	}
	m.forget(node, 2)
	if m.server.raw.inodes.get(node) != nil || m.stash.Get(inodeKey(node)) != nil {
		t.Error("the forgotten node is still in the table or in the stash")
	}
}

func TestKernelIsAskedToForgetAllButTheLatestOffsets(t *testing.T) {
	m, dir := newMount(t)
	m.write(m.open(dir, "log", appending), strings.Repeat("x\n", keptNames+evictionBatch))
	var nodes []uint64
	for offset := range keptNames + evictionBatch {
		nodes = append(nodes, m.lookup(dir, fmt.Sprint("@", offset)).NodeId)
	}
	want, err := binary.Append(nil, binary.NativeEndian, fuse.NotifyPruneOut{Count: evictionBatch})
	check(t, err)
	want, err = binary.Append(want, binary.NativeEndian, nodes[:evictionBatch])
	check(t, err)
	if got := m.Await(0); fuse.Status(-got.Status) != fuse.NOTIFY_PRUNE || string(got.Body) != string(want) {
		t.Errorf("the kernel got %v, want the nodes %v pruned", got, nodes[:evictionBatch])
	}
}

func TestStatfsFirstChecksThatTheKeeperLives(t *testing.T) {
	m, _ := newMount(t)
	st := devicetest.Body[fuse.StatfsOut](t, m.Call(devicetest.StatFs, root, fuse.InHeader{}, ""))
	if st.Blocks == 0 || m.keeperChecks.Load() != 1 {
		t.Errorf("the disk has %d blocks, and the keeper was checked %d times", st.Blocks, m.keeperChecks.Load())
	}
}

func TestCloseUnmountsAndStoresUnfinishedLines(t *testing.T) {
	m, dir := newMount(t)
	m.write(m.open(dir, "log", appending), "unfinished")
	check(t, m.server.Close())
	<-m.server.Done()

	kernel := devicetest.New(t)
	kernel.SendInit()
	m = serve(t, kernel, m.store, nil)
	dir = m.lookup(m.lookup(root, "t").NodeId, "0").NodeId
	m.wantRead(m.sendRead(m.open(dir, "log", syscall.O_RDONLY)), "unfinished\n")
}
