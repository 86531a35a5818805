package fs

import (
	"errors"
	"log/slog"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"topicfs/engine"
	"topicfs/internal/backend"
	"topicfs/internal/detach"
	"topicfs/internal/tree"
)

// maxRequest is the largest read or write that the kernel is asked to send.
const maxRequest = 1 << 20

// Journal keeps the latest refusals and faults, since an errno cannot say why.
type Journal = tree.Journal

// NewJournal returns an empty journal that also writes to logger.
func NewJournal(logger *slog.Logger) *Journal { return tree.NewJournal(logger) }

// Options says how to mount.
type Options struct {
	// Journal backs the .errors file.
	Journal *Journal
	// Backend owns the records, and takes every change.
	Backend backend.Backend
	// AllowOther lets other users in, under the files' modes.
	AllowOther bool
	// Source is what df and mount show as the device.
	Source string
}

// Server is a live mount. Its fields do not change once Mount has returned.
type Server struct {
	tree       *tree.Tree
	mountpoint string
	device     uint64        // tells this mount from any later one at the same path
	unmounted  chan struct{} // closed when the kernel has ended the connection
}

// Mount serves store at mountpoint, and returns once the mount works.
func Mount(mountpoint string, store *engine.Store, opts Options) (*Server, error) {
	t := tree.New(store, opts.Backend, opts.Journal, opts.AllowOther)
	s := &Server{tree: t, mountpoint: mountpoint, unmounted: make(chan struct{})}
	inodes := newInodeTable(t.Root())
	var flags []string
	if opts.AllowOther {
		flags = []string{"default_permissions"}
	}
	server, err := fuse.NewServer(&raw{fuse.NewDefaultRawFileSystem(), t, inodes}, mountpoint, &fuse.MountOptions{
		Name: "topicfs", FsName: opts.Source, DirectMount: true, AllowOther: opts.AllowOther, Options: flags,
		MaxWrite: maxRequest, MaxBackground: 128, DisableXAttrs: true,
		// A listing must not look its files up, since finding a size can mean reading a whole log.
		DisableReadDirPlus: true,
		// Without it, O_TRUNC comes as a separate request after the open.
		ExtraCapabilities: fuse.CAP_ATOMIC_O_TRUNC,
		Logger:            slog.NewLogLogger(t.Logger().Handler(), slog.LevelWarn),
		// A handler's panic ends the process, since going on would leave its locks held.
		// A crash loses nothing that was acknowledged.
		PanicHandler: func(cause any) fuse.Status { panic(cause) },
	})
	if err != nil {
		return nil, err
	}
	go func() {
		server.Serve()
		close(s.unmounted)
		t.Stop()
	}()
	go inodes.evictOld(server, s.unmounted)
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
func (s *Server) Done() <-chan struct{} { return s.tree.Stopped() }

// Close ends the streams and detaches the mount, even if files are open, and
// stores their unfinished lines. The caller closes the store.
func (s *Server) Close() error {
	s.tree.EndStreams()
	err := s.detach()
	s.tree.Close(s.unmounted)
	return err
}

func (s *Server) detach() error {
	if device, err := deviceOf(s.mountpoint); err != nil || device != s.device {
		return nil //nolint:nilerr // whatever is there now is not this mount
	}
	return detach.Unmount(s.mountpoint, detach.Lazily)
}
