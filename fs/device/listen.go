package device

import (
	"syscall"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// idleListeners is how many goroutines may wait for the device. With two, one can serve a
// request itself while the other waits, and no thread need wake another.
const idleListeners = 2

func (c *Conn) addListener() {
	c.idle.Add(1)
	c.busy.Go(c.listen)
}

func (c *Conn) listen() {
	var batch []*Call
	w := &waiter{watch: c.watch}
	defer w.stopPolling()
	for {
		alive := true
		batch = batch[:0]
		w.await(func() bool {
			batch, alive = c.drain(batch)
			return len(batch) > 0 || !alive
		})
		if !alive {
			c.end()
		}
		if len(batch) > 0 {
			if c.idle.Add(-1) == 0 && alive {
				c.addListener()
			}
			c.runAll(batch)
			if clear(batch); c.idle.Add(1) > idleListeners {
				if c.idle.Add(-1) > 0 {
					return
				}
				c.idle.Add(1) // the others have just got work, and counted on this one
			}
		}
		if !alive {
			return
		}
	}
}

// runAll gives each call a goroutine, but keeps for this one the last, and those that can wait.
func (c *Conn) runAll(batch []*Call) {
	var own *Call
	for _, call := range batch {
		if !call.canWait {
			if own != nil {
				c.busy.Go(own.run)
			}
			own = call
		}
	}
	if own != nil {
		own.run()
	}
	for _, call := range batch {
		if call.canWait {
			call.run()
		}
	}
}

// drain takes in all the requests that are waiting, and appends those that are yet to be served.
// Each RELEASE is answered here, which makes the kernel send any that it has held back. So when no
// request is left, the handler has heard of every last close that came before those in the batch.
func (c *Conn) drain(batch []*Call) (_ []*Call, alive bool) {
	c.draining.Lock()
	defer c.draining.Unlock()
	for {
		slot, spare := c.intake.take()
		memory := c.intake.slot(slot)
		size, errno := quickCall(unix.SYS_READ, c.Device, unsafe.Pointer(&memory[0]), len(memory))
		var call *Call
		switch errno {
		case 0:
			call = c.takeIn(memory[:size], spare && (size > maxCopied || slot < busiestSlots))
		case syscall.EAGAIN:
			c.intake.giveBack(slot)
			return batch, true
		case syscall.EINTR, syscall.ENOENT: // the request was withdrawn
		default:
			if c.intake.giveBack(slot); errno != syscall.ENODEV {
				c.logger.Error("cannot read from "+Path, "cause", errno)
			}
			return batch, false
		}
		if call != nil && call.inSlot {
			call.slot = slot
		} else {
			c.intake.giveBack(slot)
		}
		if call != nil {
			batch = append(batch, call)
		}
	}
}

// takeIn deals with a request that lies in a slot, as far as that never waits. If more is to be
// done, it returns the call. That has a copy of the request, unless mayStay is set.
func (c *Conn) takeIn(request []byte, mayStay bool) *Call {
	if view[fuse.InHeader](request).Opcode == opInterrupt {
		c.interrupt(view[fuse.InterruptIn](request).Unique)
		return nil
	}
	call := c.newCall(request)
	switch call.in().Opcode {
	case opInit:
		c.negotiate(call)
		return nil
	case opForget, opBatchForget: // if a crash loses one, a node is only remembered for too long
		call.dispatch()
		return nil
	case opRelease, opReleaseDir:
		return call.startRelease()
	}
	if call.inSlot = mayStay; !call.inSlot {
		call.moveToStash()
	}
	c.register(call)
	return call
}

// quickCall makes a system call that never sleeps. The runtime is not told, or it would keep a thread
// awake to hand this one's processor on, and that thread would take the caller's core.
func quickCall(trap uintptr, fd int, memory unsafe.Pointer, count int) (int, syscall.Errno) {
	n, _, errno := syscall.RawSyscall(trap, uintptr(fd), uintptr(memory), uintptr(count))
	return int(n), errno
}
