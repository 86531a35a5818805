package device

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"topicfs/internal/daemon/stash"
	"topicfs/internal/sys/handover"
)

// maxReleasing bounds the last closes that are worked on at once, as each can block a thread.
const maxReleasing = 128

// Handler answers requests. It finds each one's Call with Conn.Call, and must ignore the channel
// that go-fuse gives it. Forget, Release and ReleaseDir are called one at a time, and must not wait.
type Handler interface {
	fuse.RawFileSystem
	// Poll returns the events that an open file is ready for. poller, unless it is 0, is for WakePoller.
	Poll(file, poller uint64) (events uint32, status fuse.Status)
	// Refuse gives the error for a request that keeps killing the process. A write or a release
	// comes to its own method first, with Call.Fatal set.
	Refuse(header *fuse.InHeader) fuse.Status
}

// Files is what a connection works on. With a keeper, they outlive the process.
type Files struct {
	Device int          // from Mount
	Intake int          // from NewIntake
	Stash  *stash.Stash // nil without a keeper
	// AfterDeath means that the last process did not end on purpose, so a request may have killed it.
	AfterDeath bool
	// Forward, if set, has the keeper write a message to the device.
	Forward func(message []byte)
}

// Conn is one process's end of a mount. The fields above draining do not change once it serves.
type Conn struct {
	Files
	handler   Handler
	server    *fuse.ProtocolServer
	logger    *slog.Logger
	intake    *intake
	pipes     *pipes
	orphans   map[uint64]*Call // the requests that an earlier process left unanswered
	watch     *watch
	releasing chan struct{} // has a slot for each last close under way

	draining sync.Mutex // held to read requests and take them in

	idle     atomic.Int32 // counts the listeners that are not serving a request
	maxWrite atomic.Int64 // as agreed with the kernel
	busy     sync.WaitGroup
	ready    chan struct{} // closed once INIT has been answered
	ended    chan struct{}
	end      func() // closes ended, once

	// open is shared to write to the device. Close takes it, so that the descriptor's number cannot
	// be another file's by then.
	open   sync.RWMutex
	closed bool

	mu    sync.Mutex // guards calls, and some fields of each; no other lock is taken under it
	calls map[uint64]*Call
}

// Open takes over a connection, and finds the requests that an earlier process left unanswered.
func Open(files Files, logger *slog.Logger) (c *Conn, err error) {
	c = &Conn{
		Files: files, logger: logger, pipes: newPipes(), releasing: make(chan struct{}, maxReleasing),
		ready: make(chan struct{}), ended: make(chan struct{}), calls: map[uint64]*Call{},
	}
	c.end = sync.OnceFunc(c.endCalls)
	var errs [2]error
	c.intake, errs[0] = openIntake(files.Intake)
	c.watch, errs[1] = newWatch(files.Device)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, fmt.Errorf("cannot watch %s: %w", Path, err)
	}
	c.findOrphans()
	return c, nil
}

// Serve answers the orphans, and starts on new requests. It returns once the mount works, or has ended.
func (c *Conn) Serve(handler Handler) {
	c.handler, c.server = handler, fuse.NewProtocolServer(handler, &fuse.MountOptions{
		MaxWrite: MaxRequest, DisableXAttrs: true,
		// Below this limit the kernel holds no RELEASE back behind reads that fill the page cache.
		MaxBackground: math.MaxUint16, CongestionThreshold: 96,
		// A listing must not look its files up, since finding a size can mean reading a whole log.
		DisableReadDirPlus: true,
		// Without it, O_TRUNC comes as a separate request after the open.
		ExtraCapabilities: fuse.CAP_ATOMIC_O_TRUNC,
		EnableLocks:       true,
		Logger:            slog.NewLogLogger(c.logger.Handler(), slog.LevelWarn),
		// A handler's panic ends the process, since going on would leave its locks held.
		PanicHandler: func(cause any) fuse.Status { panic(cause) },
	})
	if request := c.Stash.Get(handover.Key{Kind: handover.Init}); request != nil { // the kernel sends it only once
		c.negotiate(c.newCall(request))
	}
	c.serveOrphans()
	c.addListener()
	select {
	case <-c.ready:
	case <-c.ended:
	}
}

// negotiate has go-fuse work out the reply to INIT. The kernel gets that only if it still waits for it.
func (c *Conn) negotiate(call *Call) {
	c.Stash.Apply(handover.PutBytes(handover.Key{Kind: handover.Init}, call.request))
	reply := call.dispatch()
	if len(reply) == 0 || c.maxWrite.Load() != 0 {
		return
	}
	agreed := view[fuse.InitOut](call.small[:])
	pages := int64(agreed.MaxPages)
	if agreed.Flags&fuse.CAP_MAX_PAGES == 0 {
		pages = 32
	}
	c.maxWrite.Store(min(int64(agreed.MaxWrite), pages*int64(os.Getpagesize())))
	_ = c.write(call.header[:], reply)
	close(c.ready)
}

// MayBeCut reports whether a write of this size could be only a part of its system call. The kernel
// cuts a call at a count of pages, and does not mark the last part. A buffer that does not start on
// a page wastes some of one, and so does each buffer of a writev: this allows for a few.
func (c *Conn) MayBeCut(size int) bool {
	limit := c.maxWrite.Load()
	return int64(size) > limit-min(4*int64(os.Getpagesize()), limit/2)
}

// MaxWrite returns the most bytes that one write request can have.
func (c *Conn) MaxWrite() int { return int(c.maxWrite.Load()) }

func (c *Conn) register(call *Call) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls[call.id] = call
}

func (c *Conn) unregister(call *Call) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.calls, call.id)
}

// Call returns the request with that id, which must be under way.
func (c *Conn) Call(id uint64) *Call {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.calls[id]
}

// interrupt ends a request's context, since its caller has got a signal. A request that is not
// here has been answered, as each is taken in before its INTERRUPT.
func (c *Conn) interrupt(id uint64) {
	if call := c.Call(id); call != nil {
		call.cancel()
		c.busy.Go(call.Retry)
	}
}

func (c *Conn) endCalls() {
	close(c.ended)
	c.watch.wakeAll()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, call := range c.calls {
		call.cancel()
	}
}

// Ended is closed when the kernel has ended the connection.
func (c *Conn) Ended() <-chan struct{} { return c.ended }

func (c *Conn) write(parts ...[]byte) error {
	return c.withDevice(func(fd int) error {
		_, err := unix.Writev(fd, parts)
		return err
	})
}

// answer is write for a reply, which unlike a notice waits for no lock. It fails only once the mount is gone.
func (c *Conn) answer(header *[outHeaderSize]byte, body []byte) {
	if len(body) > maxCopied {
		_ = c.write(header[:], body)
		return
	}
	parts := [2]unix.Iovec{{Base: &header[0]}, {Base: unsafe.SliceData(body)}}
	parts[0].SetLen(len(header))
	parts[1].SetLen(len(body))
	c.open.RLock()
	defer c.open.RUnlock()
	if !c.closed {
		_, _ = quickCall(unix.SYS_WRITEV, c.Device, unsafe.Pointer(&parts), len(parts))
	}
}

func (c *Conn) withDevice(use func(fd int) error) error {
	c.open.RLock()
	defer c.open.RUnlock()
	if c.closed {
		return syscall.ENODEV
	}
	return use(c.Device)
}

// Close waits for the connection to end, and then frees its descriptors and its memory.
func (c *Conn) Close() {
	c.busy.Wait()
	c.open.Lock()
	defer c.open.Unlock()
	c.closed = true
	c.pipes.close()
	_ = errors.Join(unix.Munmap(c.intake.memory), unix.Close(c.Intake), unix.Close(c.Device), c.watch.close())
}
