package device

import (
	"os"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// Payload is the answer to a READ. Its Size bytes are in Pipe if that is set, in the file Fd if
// InFile is, and otherwise in Bytes. In the first two cases they are spliced, and so never copied.
type Payload struct {
	Size     int
	Bytes    []byte
	Pipe     *Pipe
	InFile   bool
	Fd       int
	Position int64
	// Done, if it is set, is called once the bytes have been sent.
	Done func()
}

// MaxSplice is the most that a payload may have in a file or a pipe. It leaves room in a pipe for
// the reply's header, and for bytes that do not start on a page.
var MaxSplice = pipeSize - 4*os.Getpagesize()

const (
	// pipeSize is the largest pipe that Linux, by default, gives a user other than root.
	pipeSize = 1 << 20
	// maxPipes bounds the descriptors that splicing takes. When all pipes are in use, reads are copied.
	maxPipes = 16
)

func (r *Request) sendPayload() {
	p := r.payload
	if p.Done != nil {
		defer p.Done()
	}
	if p.Pipe != nil {
		defer p.Pipe.Discard()
	}
	if p.Pipe == nil && !p.InFile {
		r.reply(fuse.OK, p.Bytes)
		return
	}
	if !r.splice(p) {
		body := (*r.largeReply)[:p.Size]
		r.reply(p.copyTo(body), body)
	}
}

// splice puts the reply's header and the payload into a pipe, and moves that to the device. It
// reports false if it cannot, in which case it has sent nothing and has left p as it was.
func (r *Request) splice(p *Payload) bool {
	out, err := r.conn.NewPipe()
	if err != nil {
		return false
	}
	defer out.Discard()
	if p.Pipe != nil && p.Pipe.pages > out.maxPages {
		return false
	}
	out.held, err = unix.Write(out.writeEnd, appendOutHeader(r.replyHeader[:0], r.id, fuse.OK, p.Size))
	if err != nil {
		return false
	}
	if p.Pipe != nil {
		out.held += p.Pipe.moveTo(out.writeEnd, p.Size)
	} else if loaded, _ := out.Load(p.Fd, p.Position, p.Size); loaded < p.Size {
		return false
	}
	// By now a payload in a pipe has been used up, so it is too late to fall back on copying.
	size := outHeaderSize + p.Size
	if out.held < size || out.moveTo(r.conn.opts.Device, size) < size {
		r.reply(fuse.EIO, nil)
	}
	return true
}

// copyTo fills dst from the payload's pipe or file.
func (p *Payload) copyTo(dst []byte) fuse.Status {
	var n int
	if p.Pipe != nil {
		n, _ = unix.Read(p.Pipe.readEnd, dst)
		p.Pipe.held -= n
	} else {
		n, _ = unix.Pread(p.Fd, dst, p.Position)
	}
	if n < len(dst) {
		return fuse.EIO
	}
	return fuse.OK
}

// Pipe collects ranges of files for one reply. It belongs to one goroutine until Discard.
type Pipe struct {
	pool              *pipePool
	readEnd, writeEnd int
	held              int // is how many bytes are in the pipe
	pages             int // is the most pages that the loaded ranges can take up
	maxPages          int // is the pipe's capacity, less one page for a reply's header
}

// pipePool keeps empty pipes for reuse.
type pipePool struct {
	mu     sync.Mutex // guards the fields below
	unused []*Pipe
	open   int // counts the pipes that are in use too
}

// NewPipe returns an empty pipe. It fails if too many are in use.
func (c *Conn) NewPipe() (*Pipe, error) {
	pool := &c.pipes
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if last := len(pool.unused) - 1; last >= 0 {
		p := pool.unused[last]
		pool.unused = pool.unused[:last]
		return p, nil
	}
	if pool.open == maxPipes {
		return nil, syscall.EMFILE
	}
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, err
	}
	pool.open++
	// If the pipe cannot be enlarged, it still serves for smaller reads.
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, pipeSize)
	size, _ := unix.FcntlInt(uintptr(ends[0]), unix.F_GETPIPE_SZ, 0)
	return &Pipe{pool: pool, readEnd: ends[0], writeEnd: ends[1], maxPages: size/os.Getpagesize() - 1}, nil
}

// Load adds as much of a range of a file as fits, and returns how much that was.
func (p *Pipe) Load(fd int, position int64, size int) (loaded int, err error) {
	page := os.Getpagesize()
	skipped := int(position % int64(page))
	size = min(size, (p.maxPages-p.pages)*page-skipped)
	for loaded < size {
		var n int64
		n, err = unix.Splice(fd, &position, p.writeEnd, nil, size-loaded, unix.SPLICE_F_NONBLOCK)
		if n <= 0 {
			break
		}
		loaded += int(n)
	}
	if loaded > 0 {
		p.held += loaded
		p.pages += (skipped + loaded + page - 1) / page
	}
	return loaded, err
}

// moveTo splices up to size bytes from the pipe to fd, and returns how many it moved.
func (p *Pipe) moveTo(fd, size int) int {
	n, err := unix.Splice(p.readEnd, nil, fd, nil, size, unix.SPLICE_F_NONBLOCK)
	if err != nil {
		return 0
	}
	p.held -= int(n)
	return int(n)
}

// Discard gives the pipe back. One that is not empty is closed, since that is the way to empty it.
func (p *Pipe) Discard() {
	p.pool.mu.Lock()
	defer p.pool.mu.Unlock()
	if p.held == 0 {
		p.pages = 0
		p.pool.unused = append(p.pool.unused, p)
		return
	}
	_ = unix.Close(p.readEnd)
	_ = unix.Close(p.writeEnd)
	p.pool.open--
}
