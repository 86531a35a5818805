// Package tree shows a store as a FUSE filesystem. It has no storage logic.
// It is not for use outside this module.
//
// It speaks go-fuse's raw protocol, because several promises rest on flags that
// the node API drops. raw.go and file_ops.go turn requests into calls on nodes
// and handles, and errors into errno. Each kind of node has its own file.
package tree

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"topicfs/engine"
	"topicfs/internal/backend"
)

// maxRequest is the largest read or write that the kernel is asked to send.
const maxRequest = 1 << 20

// Options says how to mount.
type Options struct {
	// Journal backs the .errors file.
	Journal *Journal
	// Backend owns the records. Those of the store are read, and it keeps owners and modes.
	Backend backend.Backend
	// AllowOther lets other users in, under the files' modes.
	AllowOther bool
	// Source is what df and mount show as the device.
	Source string
}

// Server is a live mount.
type Server struct {
	store      *engine.Store
	backend    backend.Backend
	journal    *Journal
	mountpoint string
	device     uint64
	started    time.Time
	owner      fuse.Owner
	umask      uint32
	allowOther bool

	routing sync.Map // by topic, its *routing
	// layoutChanges counts the changes to partitions, owners and modes.
	layoutChanges atomic.Int64

	cursorsChanged sync.Map // by partition, when a cursor was last made or removed

	inodes      *inodeTable
	files       fileTable
	closings    closings
	writesEnded atomic.Bool
	endWrites   func() error // storeOpenLines, once

	streamsMu  sync.Mutex
	streamsEnd chan struct{}

	stopOnce  sync.Once
	stopped   chan struct{}
	unmounted chan struct{}
}

// Mount serves store at mountpoint, and returns once the mount works.
func Mount(mountpoint string, store *engine.Store, opts Options) (*Server, error) {
	umask := syscall.Umask(0o077) // there is no call that only reads it
	syscall.Umask(umask)
	s := &Server{
		store: store, backend: opts.Backend, journal: opts.Journal, mountpoint: mountpoint, started: time.Now(),
		owner: fuse.Owner{Uid: uint32(os.Geteuid()), Gid: uint32(os.Getegid())}, umask: uint32(umask), allowOther: opts.AllowOther,
		streamsEnd: make(chan struct{}), stopped: make(chan struct{}), unmounted: make(chan struct{}),
	}
	s.inodes, s.endWrites = newInodeTable(&rootDir{s}), sync.OnceValue(s.storeOpenLines)
	var flags []string
	if opts.AllowOther {
		flags = []string{"default_permissions"}
	}
	server, err := fuse.NewServer(&raw{fuse.NewDefaultRawFileSystem(), s}, mountpoint, &fuse.MountOptions{
		Name: "topicfs", FsName: opts.Source, DirectMount: true, AllowOther: opts.AllowOther, Options: flags,
		MaxWrite: maxRequest, MaxBackground: 128, DisableXAttrs: true,
		// Listing must not look files up, since that can mean measuring them.
		DisableReadDirPlus: true,
		// Without it, O_TRUNC comes as a separate request after the open.
		ExtraCapabilities: fuse.CAP_ATOMIC_O_TRUNC,
		Logger:            slog.NewLogLogger(s.journal.logger.Handler(), slog.LevelWarn),
		// Going on would leave locks held. A crash loses nothing that was acknowledged.
		PanicHandler: func(cause any) fuse.Status { panic(cause) },
	})
	if err != nil {
		return nil, err
	}
	go func() {
		server.Serve()
		close(s.unmounted)
		s.stop()
	}()
	go s.inodes.evictOld(server, s.unmounted)
	if err = server.WaitMount(); err == nil {
		s.device, err = deviceOf(mountpoint)
	}
	if err != nil {
		return nil, errors.Join(err, server.Unmount())
	}
	return s, nil
}

func deviceOf(path string) (uint64, error) {
	var st unix.Stat_t
	err := unix.Stat(path, &st)
	return st.Dev, err
}

// Done is closed when the kernel has unmounted the filesystem, or someone has
// asked the daemon to stop.
func (s *Server) Done() <-chan struct{} { return s.stopped }

func (s *Server) stop() { s.stopOnce.Do(func() { close(s.stopped) }) }

// endStreams ends the .follow files that are open now.
func (s *Server) endStreams() {
	s.streamsMu.Lock()
	defer s.streamsMu.Unlock()
	close(s.streamsEnd)
	s.streamsEnd = make(chan struct{})
}

func (s *Server) nextStreamsEnd() <-chan struct{} {
	s.streamsMu.Lock()
	defer s.streamsMu.Unlock()
	return s.streamsEnd
}

// Close ends the streams and detaches the mount, even if files are open, and
// stores their unfinished lines. The caller closes the store.
func (s *Server) Close() error {
	s.endStreams()
	err := s.detach()
	_ = s.endWrites() // the journal has each cause
	s.awaitLastReads()
	// An unmount drops the RELEASE requests that were still on their way.
	for _, f := range s.files.all() {
		if f.flushed.Load() {
			s.release(f)
		}
	}
	return err
}

// awaitLastReads gives a moment to those who are owed an answer: readers of ended
// streams, and whoever asked the daemon to stop. They would else get the error
// that a vanished daemon leaves.
func (s *Server) awaitLastReads() {
	deadline := time.After(time.Second)
	for _, f := range s.files.all() {
		var released chan struct{}
		switch h := f.handle.(type) {
		case *followHandle:
			released = h.released
		case *daemonHandle:
			released = h.released
		default:
			continue
		}
		select {
		case <-released:
		case <-s.unmounted:
		case <-deadline:
			return
		}
	}
}

func (s *Server) detach() error {
	if device, err := deviceOf(s.mountpoint); err != nil || device != s.device {
		return nil //nolint:nilerr // whatever is there now is not this mount
	}
	err := unix.Unmount(s.mountpoint, unix.MNT_DETACH)
	if errors.Is(err, unix.EPERM) {
		var output []byte
		if output, err = exec.Command("fusermount3", "-u", "-z", s.mountpoint).CombinedOutput(); err != nil {
			err = fmt.Errorf("%w: %s", err, output)
		}
	}
	if err != nil {
		return fmt.Errorf("cannot detach %s: %w", s.mountpoint, err)
	}
	return nil
}
