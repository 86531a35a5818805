package device

import (
	"fmt"
	"log/slog"
	"math"
	"os"
	"sync"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/sys/handover"
)

// maxReleasing bounds the releases that are worked on at once, since each can block a thread.
const maxReleasing = 128

// Handler answers requests. It must ignore the cancel channel that go-fuse passes, and use the
// context that Conn.Request returns. Forget and Release are called one at a time, and must not
// wait. Release is also the last close of a directory.
type Handler interface {
	fuse.RawFileSystem
	// Poll returns the events that an open file is ready for. Unless poller is 0, the kernel
	// expects Conn.WakePoller to be called with it when those events change.
	Poll(file, poller uint64) (events uint32, status fuse.Status)
	// Refuse returns the error for a request that keeps killing workers. A WRITE or a RELEASE goes
	// to its usual method once more before that, with Request.Fatal true, so that its file can fail.
	Refuse(header *fuse.InHeader) fuse.Status
}

// Options is what the keeper holds for a connection, and gives to each worker in turn.
type Options struct {
	Device int // the descriptor that Mount returned
	Intake int // the descriptor that NewIntake returned
	Stash  handover.Store
	// AfterCrash means that the last worker did not exit on purpose, so a request may have killed it.
	AfterCrash bool
	// Forward has the keeper write a notification to the device.
	Forward func(notification []byte)
}

// Conn is one worker's end of a mount. It lasts as long as the process does.
type Conn struct {
	// These do not change once the connection is served.
	opts      Options
	logger    *slog.Logger
	handler   Handler
	server    *fuse.ProtocolServer
	intake    *intake
	waitSet   *waitSet
	orphans   map[uint64]*Request
	releasing chan struct{} // holds a value for each release that is being worked on
	ready     chan struct{} // is closed once INIT has been answered
	ended     chan struct{}

	endOnce     sync.Once
	pipes       pipePool
	idleReaders atomic.Int32 // counts the goroutines that wait for the device
	maxWrite    atomic.Int64 // is the size agreed with the kernel, or 0 before INIT

	// draining is held while requests are read from the device, so that they are seen in order.
	draining sync.Mutex

	mu       sync.Mutex // guards requests, and some fields of each
	requests map[uint64]*Request
}

// Open takes over a connection, and finds the requests that an earlier worker left unanswered.
func Open(opts Options, logger *slog.Logger) (*Conn, error) {
	intake, err := openIntake(opts.Intake)
	if err != nil {
		return nil, fmt.Errorf("cannot map the memory for requests: %w", err)
	}
	waitSet, err := newWaitSet(opts.Device)
	if err != nil {
		return nil, fmt.Errorf("cannot watch %s: %w", Path, err)
	}
	c := &Conn{
		opts:      opts,
		logger:    logger,
		intake:    intake,
		waitSet:   waitSet,
		orphans:   map[uint64]*Request{},
		releasing: make(chan struct{}, maxReleasing),
		ready:     make(chan struct{}),
		ended:     make(chan struct{}),
		requests:  map[uint64]*Request{},
	}
	c.findOrphans()
	return c, nil
}

// Serve answers the orphans, and starts on new requests. It returns once the mount works, or has ended.
func (c *Conn) Serve(handler Handler) {
	c.handler = handler
	c.server = fuse.NewProtocolServer(handler, &fuse.MountOptions{
		MaxWrite:      maxRequest,
		DisableXAttrs: true,
		EnableLocks:   true,
		// The kernel holds a RELEASE back while this many background requests are unanswered.
		MaxBackground:       math.MaxUint16,
		CongestionThreshold: 96,
		// A listing must not look its files up, since finding a size can mean reading a whole log.
		DisableReadDirPlus: true,
		// Without this capability, O_TRUNC would come as a separate request after the open.
		ExtraCapabilities: fuse.CAP_ATOMIC_O_TRUNC,
		Logger:            slog.NewLogLogger(c.logger.Handler(), slog.LevelWarn),
		// A handler's panic ends the process, since going on would leave its locks held.
		PanicHandler: func(cause any) fuse.Status { panic(cause) },
	})
	// The kernel sends INIT only once for a mount, so later workers replay the saved one.
	if saved := c.opts.Stash.Get(initKey); saved != nil {
		c.negotiate(c.newRequest(saved))
	}
	c.serveOrphans()
	c.addReader()
	select {
	case <-c.ready:
	case <-c.ended:
	}
}

var initKey = handover.Key{Kind: handover.Init}

// negotiate answers INIT, and notes the size of write that was agreed.
func (c *Conn) negotiate(r *Request) {
	c.opts.Stash.Apply(handover.PutBytes(initKey, r.data))
	reply := r.dispatch()
	if len(reply) == 0 || c.maxWrite.Load() != 0 {
		return
	}
	agreed := as[fuse.InitOut](r.fixedReply[:])
	pages := int64(agreed.MaxPages)
	if agreed.Flags&fuse.CAP_MAX_PAGES == 0 {
		pages = defaultMaxPages
	}
	c.maxWrite.Store(min(int64(agreed.MaxWrite), pages*int64(os.Getpagesize())))
	_ = c.write(r.replyHeader[:], reply) // The kernel refuses this if an earlier worker has answered.
	close(c.ready)
}

// MaxWrite returns the most bytes that one WRITE can have.
func (c *Conn) MaxWrite() int { return int(c.maxWrite.Load()) }

// MayBeCut reports whether a WRITE of this size could be only a part of its system call. The kernel
// cuts a large call after a fixed number of pages, and does not mark the last part. Each of the
// caller's buffers that does not start on a page wastes part of one, so this allows for a few pages.
func (c *Conn) MayBeCut(size int) bool {
	limit := c.MaxWrite()
	slack := min(4*os.Getpagesize(), limit/2)
	return size > limit-slack
}

func (c *Conn) register(r *Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.requests[r.id] = r
}

func (c *Conn) unregister(r *Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.requests, r.id)
}

// Request returns the request whose header has that Unique, or nil if it has been answered.
func (c *Conn) Request(id uint64) *Request {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.requests[id]
}

// interrupt cancels a request whose caller has got a signal. A request is always registered before
// its INTERRUPT is read, so one that is not found has been answered already.
func (c *Conn) interrupt(id uint64) {
	if r := c.Request(id); r != nil {
		r.cancel()
		go r.Retry()
	}
}

// end closes c.ended, and cancels the requests that are under way.
func (c *Conn) end() {
	close(c.ended)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.requests {
		r.cancel()
	}
}

// Ended is closed when the kernel has ended the connection.
func (c *Conn) Ended() <-chan struct{} { return c.ended }
