package device

import (
	"syscall"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// maxIdleReaders is how many goroutines may wait for the device. With two, the one that reads a
// request can serve it while the other waits for the next, so no thread has to wake another.
const maxIdleReaders = 2

func (c *Conn) addReader() {
	c.idleReaders.Add(1)
	go c.readAndServe()
}

// readAndServe returns when the connection has ended, or when enough other readers are idle.
func (c *Conn) readAndServe() {
	w := &waiter{waitSet: c.waitSet}
	defer w.stopSpinning()
	var batch []*Request
	for {
		alive := true
		w.await(func(wasJustEmpty bool) bool {
			batch, alive = c.drain(batch[:0], wasJustEmpty)
			return len(batch) > 0 || !alive
		})
		if !alive {
			c.endOnce.Do(c.end)
			runAll(batch)
			return
		}
		if c.idleReaders.Add(-1) == 0 {
			c.addReader()
		}
		runAll(batch)
		clear(batch)
		if !c.becomeIdle() {
			return
		}
	}
}

// becomeIdle counts the caller as an idle reader again. It reports false if there are enough already.
func (c *Conn) becomeIdle() bool {
	for {
		idle := c.idleReaders.Load()
		if idle >= maxIdleReaders {
			return false
		}
		if c.idleReaders.CompareAndSwap(idle, idle+1) {
			return true
		}
	}
}

// runAll gives each request a goroutine of its own, with two exceptions that save waking a thread.
// The calling goroutine runs the last urgent request itself, and then those that can wait.
func runAll(batch []*Request) {
	var last *Request
	for _, r := range batch {
		if r.canWait {
			continue
		}
		if last != nil {
			go last.run()
		}
		last = r
	}
	if last != nil {
		last.run()
	}
	for _, r := range batch {
		if r.canWait {
			r.run()
		}
	}
}

// drain reads all the requests that are waiting, and appends to batch those that must still be run.
//
// Each RELEASE is answered here, which makes the kernel send any others that it has held back. So
// when drain returns, the handler has heard of every close that came before a request in the batch.
//
// If a spinner has just found the device empty, no close can be held back, and a first request that is no
// RELEASE is returned at once. A second one is then served as if it had come a moment later.
func (c *Conn) drain(batch []*Request, wasJustEmpty bool) (_ []*Request, alive bool) {
	c.draining.Lock()
	defer c.draining.Unlock()
	for {
		slot := c.intake.take()
		data, errno := c.read(c.intake.bytes(slot))
		if errno == 0 {
			r := c.admit(data, slot)
			if r != nil {
				batch = append(batch, r)
			}
			if wasJustEmpty && r != nil && !r.isRelease() {
				return batch, true
			}
			wasJustEmpty = false
			continue
		}
		c.intake.free(slot)
		switch errno {
		case syscall.EINTR, syscall.ENOENT: // The caller withdrew its request.
		case syscall.EAGAIN:
			return batch, true
		case syscall.ENODEV:
			return batch, false
		default:
			c.logger.Error("cannot read from "+Path, "cause", errno)
			return batch, false
		}
	}
}

// admit does the part of a request's work that never waits, and returns the request if it must
// still be run. It frees the slot that data lies in, unless the request keeps it.
func (c *Conn) admit(data []byte, slot int) (toRun *Request) {
	r := c.newRequest(data)
	switch r.header().Opcode {
	case opInterrupt:
		c.interrupt(as[fuse.InterruptIn](data).Unique)
	case opInit:
		c.negotiate(r)
	case opForget, opBatchForget:
		// These are not saved. If a crash loses one, a node is only remembered for too long.
		r.dispatch()
	case opRelease, opReleaseDir:
		if r.startRelease() {
			toRun = r
		}
	default:
		c.register(r)
		if c.intake.mayKeep(slot, len(data)) {
			r.slot = slot
			return r
		}
		r.moveToStash()
		toRun = r
	}
	c.intake.free(slot)
	return toRun
}

// read returns one request, or EAGAIN if none is waiting.
func (c *Conn) read(memory []byte) ([]byte, syscall.Errno) {
	size, errno := quickSyscall(unix.SYS_READ, c.opts.Device, unsafe.Pointer(&memory[0]), len(memory))
	if errno != 0 {
		return nil, errno
	}
	if size == 0 {
		return nil, syscall.ENODEV
	}
	return memory[:size], 0
}

// write sends one message of any kind to the kernel.
func (c *Conn) write(parts ...[]byte) error {
	_, err := unix.Writev(c.opts.Device, parts)
	return err
}

// writeReply is a faster write for replies, which the kernel takes without sleeping. It ignores
// errors, since a reply fails only once the mount is gone.
func (c *Conn) writeReply(header *[outHeaderSize]byte, body []byte) {
	if len(body) > smallMessage {
		_ = c.write(header[:], body)
		return
	}
	parts := [2]unix.Iovec{{Base: &header[0]}, {Base: unsafe.SliceData(body)}}
	parts[0].SetLen(len(header))
	parts[1].SetLen(len(body))
	_, _ = quickSyscall(unix.SYS_WRITEV, c.opts.Device, unsafe.Pointer(&parts), len(parts))
}

// quickSyscall makes a system call that never sleeps, without telling Go's runtime. If told, the
// runtime keeps another thread awake in case the call blocks, and that thread takes the core on
// which the request's caller would run.
func quickSyscall(trap uintptr, fd int, memory unsafe.Pointer, count int) (int, syscall.Errno) {
	n, _, errno := syscall.RawSyscall(trap, uintptr(fd), uintptr(memory), uintptr(count))
	return int(n), errno
}
