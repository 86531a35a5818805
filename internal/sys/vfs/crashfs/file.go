package crashfs

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"topicfs/internal/sys/vfs"
)

// handle is anything that must be closed.
type handle struct {
	disk   *Disk
	node   *node
	closed bool
}

func (d *Disk) newHandle(n *node) handle {
	d.open++
	return handle{disk: d, node: n}
}

func (h *handle) use(do func(*node) error) error {
	h.disk.mu.Lock()
	defer h.disk.mu.Unlock()
	if h.closed {
		return fs.ErrClosed
	}
	return do(h.node)
}

func (h *handle) Close() error {
	return h.use(func(*node) error {
		h.closed = true
		h.disk.open--
		return nil
	})
}

type lock struct{ handle }

func (l *lock) Close() error {
	_ = l.use(func(n *node) error {
		n.locked = false
		return nil
	})
	return l.handle.Close()
}

type mapping struct {
	handle
	size int
}

// Bytes panics where a real mapping would fault.
func (m *mapping) Bytes() (data []byte) {
	err := m.use(func(n *node) error {
		data = n.cached
		return nil
	})
	if err != nil || len(data) < m.size {
		panic("crashfs: the mapping is closed, or reaches past its file's end")
	}
	return data[:m.size]
}

type file struct {
	handle
	path string
	mode int
}

// call runs Before, and then do with the error that Before gave, so that do can act out a partial failure.
// That error, if any, is returned in place of do's.
func (f *file) call(op Op, do func(n *node, fault error) error) error {
	if op == Read && f.mode == os.O_WRONLY || (op == Write || op == Truncate) && f.mode == os.O_RDONLY {
		return pathError(op, f.path, syscall.EBADF)
	}
	fault := f.disk.before(op, f.path)
	err := f.use(func(n *node) error { return do(n, fault) })
	return pathError(op, f.path, cmp.Or(fault, err))
}

func (f *file) ReadAt(p []byte, at int64) (count int, err error) {
	err = f.call(Read, func(n *node, fault error) error {
		if fault == nil && at < int64(len(n.cached)) {
			count = copy(p, n.cached[at:])
		}
		return nil
	})
	if err == nil && count < len(p) {
		err = io.EOF
	}
	return count, err
}

func (f *file) WriteAt(p []byte, at int64) (count int, err error) {
	err = f.call(Write, func(n *node, fault error) error {
		if fault == nil {
			count = len(p)
		} else if errors.Is(fault, syscall.ENOSPC) && at+int64(len(p)) > int64(len(n.cached)) {
			count = len(p) / 2
		}
		n.write(p[:count], int(at))
		n.modified = f.disk.now()
		return nil
	})
	return count, err
}

func (f *file) Truncate(size int64) error {
	return f.call(Truncate, func(n *node, fault error) error {
		if fault == nil {
			n.truncate(int(size))
		}
		return nil
	})
}

// Allocate fails as a write would, but sets nothing aside.
func (f *file) Allocate(_, _ int64) error {
	return f.call(Write, func(*node, error) error { return nil })
}

func (f *file) Sync() error {
	return f.call(Sync, func(n *node, fault error) error {
		if fault == nil {
			n.sync()
		} else if !errors.Is(fault, ErrSkip) {
			n.failSync()
		}
		return nil
	})
}

func (f *file) Map(size int) (m vfs.Mapping, err error) {
	err = f.call(Map, func(n *node, fault error) error {
		if fault == nil {
			m = &mapping{f.disk.newHandle(n), size}
		}
		return nil
	})
	return m, err
}

// Close frees the handle even if it fails, as close(2) does.
func (f *file) Close() error {
	fault := f.disk.before(Close, f.path)
	err := f.handle.Close()
	return pathError(Close, f.path, cmp.Or(fault, err))
}

// DropCleanPages serves vfs.DropCleanPages.
func (f *file) DropCleanPages(from int64) {
	_ = f.use(func(n *node) error {
		n.dropCleanPages(int(from))
		return nil
	})
}

// firstDescriptor is far above any real one, so a system call that is given one fails.
const firstDescriptor = 1 << 30

// Fd returns a descriptor that only Disk.ReadDescriptor can use.
func (f *file) Fd() uintptr {
	d := f.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	if !slices.Contains(d.described, f) {
		d.described = append(d.described, f)
	}
	return firstDescriptor + uintptr(slices.Index(d.described, f))
}

// ReadDescriptor is pread(2), for a descriptor that one of this disk's files has given.
func (d *Disk) ReadDescriptor(fd uintptr, p []byte, at int64) (int, error) {
	d.mu.Lock()
	f := d.described[fd-firstDescriptor]
	d.mu.Unlock()
	return f.ReadAt(p, at)
}
