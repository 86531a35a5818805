package device

import (
	"errors"
	"os"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// Payload is the answer to a read. Its Size bytes are in Pipe if that is set, in the file Fd if
// InFile is, and otherwise in Bytes. The first two are sent without being copied.
type Payload struct {
	Size     int
	Bytes    []byte
	Pipe     *Pipe
	InFile   bool
	Fd       int
	Position int64
	Done     func() // if it is set, it is called once the bytes have been sent
}

// MaxSplice is the most that a payload may have in a file or a pipe. It leaves room for the
// reply's header, and for bytes that do not start on a page.
var MaxSplice = pipeSize - 4*os.Getpagesize()

const (
	pipeSize = 1 << 20 // the most that a user may ask for, by default
	// maxPipes bounds the descriptors that splicing takes. A read that finds none free is copied.
	maxPipes = 16
)

func (call *Call) sendPayload() {
	p := call.payload
	if p.Done != nil {
		defer p.Done()
	}
	if p.Pipe != nil {
		defer p.Pipe.Discard()
	} else if !p.InFile {
		call.reply(fuse.OK, p.Bytes)
		return
	}
	if !call.splice(p) {
		call.reply(p.copyTo((*call.body)[:p.Size]))
	}
}

// splice reports false if it has sent nothing, and has left p as it was.
func (call *Call) splice(p *Payload) bool {
	out, err := call.conn.NewPipe()
	if err != nil {
		return false
	}
	defer out.Discard()
	if p.Pipe != nil && p.Pipe.pages > out.maxPages {
		return false
	}
	out.held, err = unix.Write(out.ends[1], outHeader(call.header[:0], call.id, fuse.OK, p.Size))
	if err != nil {
		return false
	}
	if p.Pipe == nil {
		if n, _ := out.Load(p.Fd, p.Position, p.Size); n < p.Size {
			return false
		}
	} else {
		n, _ := unix.Splice(p.Pipe.ends[0], nil, out.ends[1], nil, p.Size, unix.SPLICE_F_NONBLOCK)
		if p.Pipe.held, out.held = p.Pipe.held-int(n), out.held+int(n); int(n) < p.Size {
			call.reply(fuse.EIO, nil)
			return true
		}
	}
	err = call.conn.withDevice(func(fd int) error {
		_, err := unix.Splice(out.ends[0], nil, fd, nil, out.held, 0)
		return err
	})
	if err != nil {
		call.reply(fuse.EIO, nil) // in case the kernel still waits
	} else {
		out.held = 0
	}
	return true
}

func (p *Payload) copyTo(dst []byte) (fuse.Status, []byte) {
	var n int
	if p.Pipe != nil {
		n, _ = unix.Read(p.Pipe.ends[0], dst)
		p.Pipe.held -= n
	} else {
		n, _ = unix.Pread(p.Fd, dst, p.Position)
	}
	if n < len(dst) {
		return fuse.EIO, nil
	}
	return fuse.OK, dst
}

// Pipe collects runs of files for one reply. It belongs to one goroutine until Discard.
type Pipe struct {
	pool     *pipes
	ends     [2]int
	held     int // bytes
	pages    int // at most this many hold the runs
	maxPages int // all but one, which a reply's header takes
}

// pipes keeps the pipes that are not in use.
type pipes struct {
	mu     sync.Mutex // guards the fields below
	unused []*Pipe
	count  int // of all that are open
}

func newPipes() *pipes { return new(pipes) }

// NewPipe returns an empty pipe, unless too many are in use.
func (c *Conn) NewPipe() (*Pipe, error) {
	pool := c.pipes
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if last := len(pool.unused) - 1; last >= 0 {
		p := pool.unused[last]
		pool.unused = pool.unused[:last]
		return p, nil
	} else if pool.count == maxPipes {
		return nil, syscall.EMFILE
	}
	p := &Pipe{pool: pool}
	if err := unix.Pipe2(p.ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, err
	}
	_, _ = unix.FcntlInt(uintptr(p.ends[0]), unix.F_SETPIPE_SZ, pipeSize) // a smaller one serves smaller reads
	size, _ := unix.FcntlInt(uintptr(p.ends[0]), unix.F_GETPIPE_SZ, 0)
	p.maxPages = size/os.Getpagesize() - 1
	pool.count++
	return p, nil
}

// Load adds as much of a run of a file as fits, and returns how much that was.
func (p *Pipe) Load(fd int, position int64, size int) (loaded int, err error) {
	page := os.Getpagesize()
	skipped := int(position % int64(page))
	for size = min(size, (p.maxPages-p.pages)*page-skipped); loaded < size; {
		var n int64
		if n, err = unix.Splice(fd, &position, p.ends[1], nil, size-loaded, unix.SPLICE_F_NONBLOCK); n <= 0 {
			break
		}
		loaded += int(n)
	}
	if p.held += loaded; loaded > 0 {
		p.pages += (skipped + loaded + page - 1) / page
	}
	return loaded, err
}

// Discard gives the pipe back.
func (p *Pipe) Discard() {
	p.pool.mu.Lock()
	defer p.pool.mu.Unlock()
	if p.pages = 0; p.held == 0 {
		p.pool.unused = append(p.pool.unused, p)
		return
	}
	p.close()
	p.pool.count--
}

func (p *Pipe) close() { _ = errors.Join(unix.Close(p.ends[0]), unix.Close(p.ends[1])) }

func (pool *pipes) close() {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	for _, p := range pool.unused {
		p.close()
	}
	pool.unused, pool.count = nil, maxPipes
}
